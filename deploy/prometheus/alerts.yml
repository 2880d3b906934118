# Each alert has an entry in docs/runbook.md and a case in alerts.test.yml.
# These call for people. The plant's safety rests on the DCS and its watchdog, never on an alert.
groups:
  - name: plantgate-gateway
    rules:
      - alert: PlantgateDown
        expr: up{job="plantgate"} == 0 or absent(up{job="plantgate"})
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: The gateway does not answer
          runbook: docs/runbook.md#plantgatedown

      - alert: PlantgateLinkDown
        expr: plantgate_link_up == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: The link to {{ $labels.plant }} is down
          runbook: docs/runbook.md#plantgatelinkdown

      # Includes a link that keeps dropping, and so is never down for long enough to raise the alert above.
      - alert: PlantgatePlantNotReady
        expr: plantgate_plant_ready == 0 and (plantgate_link_up == 1 or max_over_time(plantgate_link_up[30s]) == 1)
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.plant }} answers, but its link, heartbeat or tags are not sound"
          runbook: docs/runbook.md#plantgateplantnotready

      # A failover trips nothing, so nothing else says that the next fault will. Some standbys wait at level 1.
      - alert: PlantgateStandbyDown
        expr: |
          (plantgate_server_up == 0 unless plantgate_server_service_level == 1)
          and ignoring (endpoint) plantgate_link_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.plant }} cannot fail over to {{ $labels.endpoint }}"
          runbook: docs/runbook.md#plantgatestandbydown

      # Misses are counted when the next scan starts, so a scan that never ends needs the second clause.
      - alert: PlantgateMissedScans
        expr: |
          rate(plantgate_missed_scans_total[5m]) * plantgate_scan_period_seconds > 0.01
          or (rate(plantgate_scans_total[5m]) == 0 and plantgate_scan_period_seconds < 120)
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of the scans of {{ $labels.plant }} are missed
          runbook: docs/runbook.md#plantgatemissedscans

      # A failure that comes and goes between two scrapes shows only in the counters.
      - alert: PlantgateJournalFailing
        expr: |
          plantgate_journal_writable == 0
          or on (job, instance)
          sum without (plant, condition) (increase(plantgate_holds_total{condition="journal_failed"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: The journal cannot be written, so no setpoint is
          runbook: docs/runbook.md#plantgatejournalfailing

      - alert: PlantgateJournalDamaged
        expr: plantgate_journal_damaged == 1
        labels: { severity: critical }
        annotations:
          summary: The journal is damaged, so no loop can be raised
          runbook: docs/runbook.md#plantgatejournaldamaged

      - alert: PlantgateHistoryCutShort
        expr: increase(plantgate_journal_removed_early_total[1d]) > 0
        labels: { severity: warning }
        annotations:
          summary: Decisions are removed before journal_keep_days, for lack of room ({{ $labels.cause }})
          runbook: docs/runbook.md#plantgatehistorycutshort

      - alert: PlantgateDiskFilling
        expr: plantgate_state_free_bytes < 1e9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Less than 1 GB is free for the journal
          runbook: docs/runbook.md#plantgatediskfilling

      - alert: PlantgateCertificateExpiring
        # Revocation lists are often issued for less than 30 days.
        expr: >-
          plantgate_certificate_expiry_timestamp_seconds - time() < 30 * 86400
          unless plantgate_certificate_expiry_timestamp_seconds{certificate="revocation_list"} - time() > 3 * 86400
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.certificate }} certificate for {{ or $labels.plant $labels.instance }} expires within 30 days
          runbook: docs/runbook.md#plantgatecertificateexpiring

  - name: plantgate-loops
    rules:
      - alert: PlantgateLoopTripped
        expr: plantgate_trip_info == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.loop }} has tripped: {{ $labels.condition }}"
          runbook: docs/runbook.md#plantgatelooptripped

      # A restart is no trip, and is usually over before PlantgateDown fires. Its loops stay in shadow all the same.
      - alert: PlantgateLoopLeftInShadow
        expr: |
          max_over_time(plantgate_in_control[15m]) == 1
          and ignoring (mode) plantgate_mode{mode="shadow"} == 1
          and plantgate_tripped == 0
          and ignoring (loop) resets(plantgate_scans_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The gateway has restarted, and no longer controls {{ $labels.loop }}
          runbook: docs/runbook.md#plantgateloopleftinshadow

      # A deadband bites on every decision of a settled loop, and is no sign of trouble.
      - alert: PlantgateLoopMostlyLimited
        expr: |
          sum without (limit) (rate(plantgate_limit_interventions_total{limit!~".+\\.deadband"}[15m]))
            > 0.5 * sum without (verdict) (rate(plantgate_decisions_total{verdict!="hold"}[15m]))
          and rate(plantgate_limited_decisions_total[15m])
            > 0.5 * sum without (verdict) (rate(plantgate_decisions_total{verdict!="hold"}[15m]))
          and plantgate_in_control == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Limits change most of the proposals for {{ $labels.loop }}
          runbook: docs/runbook.md#plantgateloopmostlylimited

      # The second case is for recommendations that last too long for three to expire, or are withdrawn first.
      - alert: PlantgateRecommendationsUnanswered
        expr: |
          (
            sum without (outcome) (increase(plantgate_recommendations_total{outcome="expired"}[15m])) >= 3
            unless
            sum without (outcome) (increase(plantgate_recommendations_total{outcome=~"approved|rejected"}[5m])) > 0
          or
            avg_over_time(plantgate_recommendation_open[15m]) > 0.8 and plantgate_recommendation_open offset 15m
            unless
            sum without (outcome) (increase(plantgate_recommendations_total{outcome=~"approved|rejected"}[15m])) > 0
          )
          and sum without (mode) (plantgate_mode{mode="advisory"}) == 1
        labels: { severity: warning }
        annotations:
          summary: Nobody answers the recommendations for {{ $labels.loop }}
          runbook: docs/runbook.md#plantgaterecommendationsunanswered

      - alert: PlantgatePolicyNotSteering
        expr: plantgate_steering_info{by=~"fallback|filter"} == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.loop }} is steered by its {{ $labels.by }}, and not by its policy"
          runbook: docs/runbook.md#plantgatepolicynotsteering

      - alert: PlantgateCycling
        expr: plantgate_cycling == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.loop }} keeps cycling"
          runbook: docs/runbook.md#plantgatecycling

      - alert: PlantgateModelDrift
        expr: plantgate_model_drift == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.loop }} no longer answers moves as its model predicts"
          runbook: docs/runbook.md#plantgatemodeldrift

      - alert: PlantgateEarlyWarning
        expr: plantgate_early_warning == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.loop }} keeps doing worse than its policy expects"
          runbook: docs/runbook.md#plantgateearlywarning
