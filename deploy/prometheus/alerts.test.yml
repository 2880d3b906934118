# promtool test rules alerts.test.yml
# Each case asks for the firing alerts at a time when one is due, and at times or for loops where none is.
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a gateway that stops answering, but not one missed scrape
    interval: 30s
    input_series:
      - { series: 'up{job="plantgate", instance="a"}', values: 1 0 1 1 0 0 }
    alert_rule_test:
      - { alertname: PlantgateDown, eval_time: 30s }
      - alertname: PlantgateDown
        eval_time: 150s
        exp_alerts:
          - exp_labels: { severity: critical, job: plantgate, instance: a }
            exp_annotations: &down
              summary: The gateway does not answer
              runbook: docs/runbook.md#plantgatedown

  - name: no gateway is scraped at all
    interval: 30s
    input_series:
      - { series: 'up{job="other"}', values: 1x4 }
    alert_rule_test:
      - alertname: PlantgateDown
        eval_time: 1m
        exp_alerts:
          - { exp_labels: { severity: critical, job: plantgate }, exp_annotations: *down }

  - name: a standby that is down, but not while its whole plant is
    interval: 1m
    input_series:
      - { series: 'plantgate_link_up{plant="pair"}', values: 1x6 }
      - { series: 'plantgate_server_up{plant="pair", endpoint="a"}', values: 1x6 }
      - { series: 'plantgate_server_up{plant="pair", endpoint="b"}', values: 0x6 }
      - { series: 'plantgate_server_up{plant="pair", endpoint="warm"}', values: 0x6 }
      - { series: 'plantgate_server_service_level{plant="pair", endpoint="warm"}', values: 1x6 }
      - { series: 'plantgate_link_up{plant="cut"}', values: 0x6 }
      - { series: 'plantgate_server_up{plant="cut", endpoint="c"}', values: 0x6 }
    alert_rule_test:
      - { alertname: PlantgateStandbyDown, eval_time: 4m }
      - alertname: PlantgateStandbyDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, plant: pair, endpoint: b }
            exp_annotations:
              summary: pair cannot fail over to b
              runbook: docs/runbook.md#plantgatestandbydown

  - name: a link that is down raises one alert, and a stale plant or a link that keeps dropping the other
    interval: 10s
    input_series:
      - { series: 'plantgate_link_up{plant="cut"}', values: 1x2 0x9 }
      - { series: 'plantgate_plant_ready{plant="cut"}', values: 1x2 0x9 }
      - { series: 'plantgate_link_up{plant="stale"}', values: 1x12 }
      - { series: 'plantgate_plant_ready{plant="stale"}', values: 0x12 }
      - { series: 'plantgate_link_up{plant="drops"}', values: 1 0 1 0 1 0 1 0 1 0 1 0 1 }
      - { series: 'plantgate_plant_ready{plant="drops"}', values: 0x12 }
    alert_rule_test:
      - { alertname: PlantgateLinkDown, eval_time: 0s }
      - alertname: PlantgateLinkDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, plant: cut }
            exp_annotations:
              summary: The link to cut is down
              runbook: docs/runbook.md#plantgatelinkdown
      - alertname: PlantgatePlantNotReady
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, plant: stale }
            exp_annotations:
              summary: stale answers, but its link, heartbeat or tags are not sound
              runbook: docs/runbook.md#plantgateplantnotready
          - exp_labels: { severity: warning, plant: drops }
            exp_annotations:
              summary: drops answers, but its link, heartbeat or tags are not sound
              runbook: docs/runbook.md#plantgateplantnotready

  - name: scans that are often missed or have stopped, but not one miss
    interval: 1m
    input_series:
      - { series: 'plantgate_missed_scans_total{plant="slow"}', values: 0+3x10 }
      - { series: 'plantgate_scans_total{plant="slow"}', values: 0+57x10 }
      - { series: 'plantgate_scan_period_seconds{plant="slow"}', values: 1x10 }
      - { series: 'plantgate_missed_scans_total{plant="stuck"}', values: 0x10 }
      - { series: 'plantgate_scans_total{plant="stuck"}', values: 60x10 }
      - { series: 'plantgate_scan_period_seconds{plant="stuck"}', values: 1x10 }
      - { series: 'plantgate_missed_scans_total{plant="well"}', values: 0x6 1x3 }
      - { series: 'plantgate_scans_total{plant="well"}', values: 0+60x10 }
      - { series: 'plantgate_scan_period_seconds{plant="well"}', values: 1x10 }
    alert_rule_test:
      - alertname: PlantgateMissedScans
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, plant: slow }
            exp_annotations:
              summary: More than 1% of the scans of slow are missed
              runbook: docs/runbook.md#plantgatemissedscans
          - exp_labels: { severity: warning, plant: stuck }
            exp_annotations:
              summary: More than 1% of the scans of stuck are missed
              runbook: docs/runbook.md#plantgatemissedscans

  - name: a journal that fails, even between two scrapes
    interval: 1m
    input_series:
      - { series: 'plantgate_journal_writable{instance="full"}', values: 1 1 0 0 }
      - { series: 'plantgate_holds_total{instance="full", plant="rig", condition="journal_failed"}', values: 0 0 1 1 }
      - { series: 'plantgate_journal_writable{instance="brief"}', values: 1 1 1 1 }
      - { series: 'plantgate_holds_total{instance="brief", plant="rig", condition="journal_failed"}', values: 0 0 1 1 }
    alert_rule_test:
      - { alertname: PlantgateJournalFailing, eval_time: 1m }
      - alertname: PlantgateJournalFailing
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: full }
            exp_annotations: &journal
              summary: The journal cannot be written, so no setpoint is
              runbook: docs/runbook.md#plantgatejournalfailing
          - { exp_labels: { severity: critical, instance: brief }, exp_annotations: *journal }

  - name: a damaged journal, and one that has no room
    interval: 1m
    input_series:
      - { series: plantgate_journal_damaged, values: 0 0 1 1 }
      - { series: 'plantgate_journal_removed_early_total{cause="size"}', values: 0 0 250 250 }
      - { series: 'plantgate_journal_removed_early_total{cause="disk"}', values: 0 0 0 0 }
    alert_rule_test:
      - { alertname: PlantgateJournalDamaged, eval_time: 1m }
      - { alertname: PlantgateHistoryCutShort, eval_time: 1m }
      - alertname: PlantgateJournalDamaged
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The journal is damaged, so no loop can be raised
              runbook: docs/runbook.md#plantgatejournaldamaged
      - alertname: PlantgateHistoryCutShort
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, cause: size }
            exp_annotations:
              summary: Decisions are removed before journal_keep_days, for lack of room (size)
              runbook: docs/runbook.md#plantgatehistorycutshort

  - name: a disk that fills
    interval: 1m
    input_series:
      - { series: plantgate_state_free_bytes, values: 2e9x9 5e8x9 }
    alert_rule_test:
      - { alertname: PlantgateDiskFilling, eval_time: 9m }
      - alertname: PlantgateDiskFilling
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Less than 1 GB is free for the journal
              runbook: docs/runbook.md#plantgatediskfilling

  - name: a certificate with 29 days left, but not one with 31
    interval: 1m
    input_series:
      - { series: 'plantgate_certificate_expiry_timestamp_seconds{plant="rig", certificate="server"}', values: 2505600x2 }
      - { series: 'plantgate_certificate_expiry_timestamp_seconds{plant="rig", certificate="client"}', values: 2678400x2 }
      - { series: 'plantgate_certificate_expiry_timestamp_seconds{instance="a", certificate="https"}', values: 2505600x2 }
    alert_rule_test:
      - alertname: PlantgateCertificateExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, plant: rig, certificate: server }
            exp_annotations:
              summary: The server certificate for rig expires within 30 days
              runbook: docs/runbook.md#plantgatecertificateexpiring
          - exp_labels: { severity: warning, instance: a, certificate: https }
            exp_annotations:
              summary: The https certificate for a expires within 30 days
              runbook: docs/runbook.md#plantgatecertificateexpiring

  - name: a trip, until it is acknowledged
    interval: 1m
    input_series:
      - { series: 'plantgate_trip_info{loop="pump", condition="permissive"}', values: _ 1 1 stale }
    alert_rule_test:
      - alertname: PlantgateLoopTripped
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, loop: pump, condition: permissive }
            exp_annotations:
              summary: "pump has tripped: permissive"
              runbook: docs/runbook.md#plantgatelooptripped
      - { alertname: PlantgateLoopTripped, eval_time: 3m }

  - name: a loop that a restart left in shadow, until its mode is raised, but not one that a person lowered
    interval: 1m
    input_series:
      - { series: 'plantgate_scans_total{instance="restarted", plant="rig"}', values: 600 660 stale 20+60x3 }
      - { series: 'plantgate_in_control{instance="restarted", plant="rig", loop="pump"}', values: 1 1 stale 0 0 1 }
      - { series: 'plantgate_mode{instance="restarted", plant="rig", loop="pump", mode="shadow"}', values: 0 0 stale 1 1 0 }
      - { series: 'plantgate_tripped{instance="restarted", plant="rig", loop="pump"}', values: 0x5 }
      - { series: 'plantgate_in_control{instance="restarted", plant="rig", loop="idle"}', values: 0x5 }
      - { series: 'plantgate_mode{instance="restarted", plant="rig", loop="idle", mode="shadow"}', values: 1x5 }
      - { series: 'plantgate_tripped{instance="restarted", plant="rig", loop="idle"}', values: 0x5 }
      - { series: 'plantgate_scans_total{instance="steady", plant="rig"}', values: 600+60x5 }
      - { series: 'plantgate_in_control{instance="steady", plant="rig", loop="pump"}', values: 1 1 0x3 }
      - { series: 'plantgate_mode{instance="steady", plant="rig", loop="pump", mode="shadow"}', values: 0 0 1x3 }
      - { series: 'plantgate_tripped{instance="steady", plant="rig", loop="pump"}', values: 0x5 }
    alert_rule_test:
      - alertname: PlantgateLoopLeftInShadow
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: restarted, plant: rig, loop: pump }
            exp_annotations:
              summary: The gateway has restarted, and no longer controls pump
              runbook: docs/runbook.md#plantgateloopleftinshadow
      - { alertname: PlantgateLoopLeftInShadow, eval_time: 5m }

  - name: a loop that is mostly limited, but not by its deadband and not in shadow
    interval: 1m
    input_series:
      - { series: 'plantgate_in_control{loop="pump"}', values: 1x20 }
      - { series: 'plantgate_decisions_total{loop="pump", verdict="move"}', values: 0+12x20 }
      - { series: 'plantgate_limited_decisions_total{loop="pump"}', values: 0+8x20 }
      - { series: 'plantgate_limit_interventions_total{loop="pump", limit="speed.range"}', values: 0+4x20 }
      - { series: 'plantgate_limit_interventions_total{loop="pump", limit="speed.max_move"}', values: 0+4x20 }
      - { series: 'plantgate_in_control{loop="settled"}', values: 1x20 }
      - { series: 'plantgate_decisions_total{loop="settled", verdict="stay"}', values: 0+12x20 }
      - { series: 'plantgate_limited_decisions_total{loop="settled"}', values: 0+12x20 }
      - { series: 'plantgate_limit_interventions_total{loop="settled", limit="speed.deadband"}', values: 0+12x20 }
      - { series: 'plantgate_limit_interventions_total{loop="settled", limit="speed.range"}', values: 0x20 }
      - { series: 'plantgate_in_control{loop="shadowed"}', values: 0x20 }
      - { series: 'plantgate_decisions_total{loop="shadowed", verdict="shadow"}', values: 0+12x20 }
      - { series: 'plantgate_limited_decisions_total{loop="shadowed"}', values: 0+12x20 }
      - { series: 'plantgate_limit_interventions_total{loop="shadowed", limit="speed.max_move"}', values: 0+12x20 }
    alert_rule_test:
      - { alertname: PlantgateLoopMostlyLimited, eval_time: 5m }
      - alertname: PlantgateLoopMostlyLimited
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, loop: pump }
            exp_annotations:
              summary: Limits change most of the proposals for pump
              runbook: docs/runbook.md#plantgateloopmostlylimited

  - name: recommendations that expire, until one is answered
    interval: 1m
    input_series:
      - { series: 'plantgate_mode{loop="pump", mode="advisory"}', values: 1x10 }
      - { series: 'plantgate_recommendations_total{loop="pump", outcome="expired"}', values: 0+1x10 }
      - { series: 'plantgate_recommendations_total{loop="pump", outcome="rejected"}', values: 0x8 1 1 }
    alert_rule_test:
      - { alertname: PlantgateRecommendationsUnanswered, eval_time: 2m }
      - alertname: PlantgateRecommendationsUnanswered
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, loop: pump }
            exp_annotations:
              summary: Nobody answers the recommendations for pump
              runbook: docs/runbook.md#plantgaterecommendationsunanswered
      - { alertname: PlantgateRecommendationsUnanswered, eval_time: 10m }

  - name: recommendations that wait and never expire, but not those that are answered late
    interval: 1m
    input_series:
      - { series: 'plantgate_mode{loop="pump", mode="advisory"}', values: 1x16 }
      - { series: 'plantgate_recommendation_open{loop="pump"}', values: 1x16 }
      - { series: 'plantgate_recommendations_total{loop="pump", outcome="approved"}', values: 0x16 }
      - { series: 'plantgate_mode{loop="attended", mode="advisory"}', values: 1x16 }
      - { series: 'plantgate_recommendation_open{loop="attended"}', values: 1x16 }
      - { series: 'plantgate_recommendations_total{loop="attended", outcome="approved"}', values: 0x7 1x8 }
    alert_rule_test:
      - { alertname: PlantgateRecommendationsUnanswered, eval_time: 6m }
      - alertname: PlantgateRecommendationsUnanswered
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, loop: pump }
            exp_annotations:
              summary: Nobody answers the recommendations for pump
              runbook: docs/runbook.md#plantgaterecommendationsunanswered

  - name: a loop that cycles, and then stays on its fallback
    interval: 1m
    input_series:
      - { series: 'plantgate_cycling{loop="pump"}', values: 0 1 0 0 }
      - { series: 'plantgate_steering_info{loop="pump", by="fallback"}', values: _ 1 1 1 }
      - { series: 'plantgate_steering_info{loop="fan", by="policy"}', values: 1 1 1 1 }
    alert_rule_test:
      - { alertname: PlantgateCycling, eval_time: 0m }
      - alertname: PlantgateCycling
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, loop: pump }
            exp_annotations:
              summary: pump keeps cycling
              runbook: docs/runbook.md#plantgatecycling
      - { alertname: PlantgatePolicyNotSteering, eval_time: 2m }
      - alertname: PlantgatePolicyNotSteering
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, loop: pump, by: fallback }
            exp_annotations:
              summary: pump is steered by its fallback, and not by its policy
              runbook: docs/runbook.md#plantgatepolicynotsteering

  - name: a plant that has left its model
    interval: 1m
    input_series:
      - { series: 'plantgate_model_drift{loop="pump"}', values: 0 1 }
    alert_rule_test:
      - { alertname: PlantgateModelDrift, eval_time: 0m }
      - alertname: PlantgateModelDrift
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, loop: pump }
            exp_annotations:
              summary: pump no longer answers moves as its model predicts
              runbook: docs/runbook.md#plantgatemodeldrift

  - name: an early warning
    interval: 1m
    input_series:
      - { series: 'plantgate_early_warning{loop="pump"}', values: 0 1 }
    alert_rule_test:
      - { alertname: PlantgateEarlyWarning, eval_time: 0m }
      - alertname: PlantgateEarlyWarning
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, loop: pump }
            exp_annotations:
              summary: pump keeps doing worse than its policy expects
              runbook: docs/runbook.md#plantgateearlywarning
