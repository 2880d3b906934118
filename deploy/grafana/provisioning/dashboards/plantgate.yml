apiVersion: 1
providers:
  - name: plantgate
    folder: plantgate
    type: file
    options:
      path: /etc/grafana/dashboards
