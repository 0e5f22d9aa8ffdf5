# Prometheus rules for one hub. With several, give each its own job.
groups:
  - name: towline
    rules:
      - alert: TowlineHubDown
        expr: absent(towline_database_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No hub reports metrics, so no cluster may be in reach. Run towline status.
      - alert: TowlineDatabaseDown
        expr: towline_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its database, and refuses every caller after --database-outage."
      - alert: TowlineClustersDisconnected
        expr: min by (job) (towline_clusters{state="disconnected"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} clusters have no agent. Run towline cluster list."
      - alert: TowlineLinksFlapping
        expr: sum by (job) (rate(towline_link_cuts_total[10m])) * 60 > sum by (job) (towline_links)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Each link is cut more than once a minute. Run towline doctor.
      - alert: TowlineRequestsFailing
        expr: >-
          sum by (job, fault) (rate(towline_errors_total{fault=~"hub|link"}[5m]))
          > on (job) group_left () 0.05 * sum by (job) (rate(towline_requests_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests fail by the fault of the {{ $labels.fault }}."
      - alert: TowlineWatchesLost
        expr: sum by (job) (increase(towline_stream_resumes_total{result="given_up"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: Watches or logs were ended because their cluster stayed out of reach.
      - alert: TowlineAuditEventsLost
        expr: sum by (job) (increase(towline_audit_lost_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The audit log's queue was full, and events were dropped.
      - alert: TowlineIssuerKeysFailing
        expr: max by (job) (towline_issuers{keys="failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The keys of an Issuer cannot be fetched. Run towline get issuers.
