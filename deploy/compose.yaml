# A simulated pump, the gateway, Prometheus and Grafana. In this folder:
#   docker compose up --detach
#   docker compose run --rm setup --show-logins
name: plantgate

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates, so that logs cannot fill the journal's disk

services:
  setup: # makes certificates, passwords and a token at the first start, and keeps them after that
    <<: *confined
    build: ..
    entrypoint:
      - python
      - /etc/plantgate/first_start.py
      - /etc/plantgate/site.toml
      - --sim=/var/lib/plantgate-sim
      - --logins=/var/lib/plantgate-logins
      - --scrape=/var/lib/plantgate-scrape
    healthcheck: { disable: true }
    network_mode: none
    volumes:
      - ./compose/first_start.py:/etc/plantgate/first_start.py:ro
      - ./compose/site.toml:/etc/plantgate/site.toml:ro
      - state:/var/lib/plantgate
      - sim:/var/lib/plantgate-sim
      - logins:/var/lib/plantgate-logins
      - scrape:/var/lib/plantgate-scrape

  plant:
    <<: *confined
    build: ..
    command:
      - sim
      - --host=0.0.0.0
      - --port=4840
      - --secure=/var/lib/plantgate-sim
      - --user=apc
      - --password-file=/var/lib/plantgate-sim/password
    healthcheck: { disable: true }
    restart: unless-stopped
    depends_on:
      setup: { condition: service_completed_successfully }
    networks: [plant]
    volumes:
      - sim:/var/lib/plantgate-sim

  gateway:
    <<: *confined
    build: ..
    command: [run, /etc/plantgate/site.toml]
    restart: unless-stopped
    stop_grace_period: 30s # to hand every loop back
    depends_on: # so it also stops before the plant does
      setup: { condition: service_completed_successfully }
      plant: { condition: service_started }
    networks: [plant, monitoring]
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ./compose/site.toml:/etc/plantgate/site.toml:ro
      - ../policies/plantgate_policies/bundled/pump:/etc/plantgate/policies/pump:ro
      - state:/var/lib/plantgate

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    group_add: ["10001"] # may read its token in the scrape volume
    restart: unless-stopped
    depends_on:
      setup: { condition: service_completed_successfully }
    networks: [monitoring]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - scrape:/var/lib/plantgate-scrape:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /var/lib/plantgate-logins/grafana-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    group_add: ["10001"] # may read its own password in the logins volume, and no other
    restart: unless-stopped
    depends_on:
      setup: { condition: service_completed_successfully }
    networks: [monitoring]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - logins:/var/lib/plantgate-logins:ro
      - grafana:/var/lib/grafana

networks:
  plant: { internal: true }
  monitoring:

volumes:
  state:
  sim:
  logins:
  scrape:
  prometheus:
  grafana:
