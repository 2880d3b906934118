# An example area. Copy this folder for each of yours.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pump-house
resources:
  - ../../base
images:
  - { name: plantgate, newName: registry.example/plantgate, newTag: 0.1.0 }

# A changed file gives the ConfigMap a new name, so applying it restarts the gateway, which hands back first.
configMapGenerator:
  - name: site
    files:
      - site.toml
      - pump.policy.toml=policies/pump/policy.toml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: plantgate
      spec:
        template:
          spec:
            volumes:
              - name: site
                configMap:
                  items:
                    - { key: site.toml, path: site.toml }
                    - { key: pump.policy.toml, path: policies/pump/policy.toml }
