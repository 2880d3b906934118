apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - service.yaml
  - statefulset.yaml
labels:
  - pairs: { app.kubernetes.io/name: plantgate }
    includeSelectors: true
