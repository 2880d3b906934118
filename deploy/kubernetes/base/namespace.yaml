apiVersion: v1
kind: Namespace
metadata:
  name: plantgate # each area renames it
  labels:
    pod-security.kubernetes.io/enforce: restricted
