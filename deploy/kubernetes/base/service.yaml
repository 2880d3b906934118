apiVersion: v1
kind: Service
metadata:
  name: plantgate
spec:
  clusterIP: None
  ports:
    - { name: https, port: 8080, targetPort: https }
