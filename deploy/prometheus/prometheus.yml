global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: plantgate # the rules and dashboards look for this name
    authorization: { credentials_file: /var/lib/plantgate-scrape/token }
    static_configs:
      - targets: ["gateway:8080"]
