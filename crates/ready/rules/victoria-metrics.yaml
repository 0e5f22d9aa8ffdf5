# VictoriaMetrics operator. From its API types and the code that tracks their status.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The status failed stands for any error of a reconciliation, which is retried. Earlier versions
  # name the field after the kind.
  - group: operator.victoriametrics.com
    kind: [VMAgent, VMAlert, VMAlertmanager, VMAnomaly, VMAuth, VMCluster, VMDistributed, VMSingle,
      VLAgent, VLCluster, VLDistributed, VLSingle, VLogs, VTCluster, VTSingle]
    suspended: spec.?paused.orValue(false) || status.updateStatus == 'paused'
    ready: >-
      status.?updateStatus.or(status.?clusterStatus).or(status.?singleStatus).or(status.?status)
      .orValue('') == 'operational'
    reason: "has(status.reason) ? status.reason : 'it is ' + status.updateStatus"
  # These get a status only once something selects them, and in early versions never. Unlike the
  # others, a VMRule refers to no Secret that could be missing.
  - group: operator.victoriametrics.com
    kind: [VMRule, VMServiceScrape, VMPodScrape, VMNodeScrape, VMStaticScrape, VMProbe,
      VMScrapeConfig, VMUser, VMAlertmanagerConfig, VMAnomalyConfig]
    failed: kind == 'VMRule' && status.?updateStatus.or(status.?status).orValue('') == 'failed'
    ready: >-
      status.?updateStatus.or(status.?status).orValue('') in ['', 'operational', 'ignored']
      && !status.?conditions.orValue([]).exists(c, c.status == 'False')
    reason: status.?reason.or(status.?lastSyncError).orValue('')
