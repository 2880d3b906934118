# One line for each plant area. Each has a namespace, a gateway and a volume of its own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - areas/pump-house
