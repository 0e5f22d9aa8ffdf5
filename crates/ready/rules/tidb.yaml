# The TiDB operator, versions 1 and 2. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: pingcap.com
    kind: [TidbCluster, DMCluster]
    suspended: spec.?paused.orValue(false) || spec.suspendAction.suspendStatefulSet
    ready: >-
      status.isTrue('Ready')
      && ['pd', 'tikv', 'tidb', 'tiflash', 'ticdc', 'tiproxy', 'pump', 'master', 'worker'].all(k,
        !(k in spec) || !(k in status) || status[k].?phase.orValue('') in ['', 'Normal'])
  # A backup of the log never completes.
  - group: pingcap.com
    kind: [Backup, Restore]
    failed: status.phase in ['Failed', 'Invalid']
    suspended: status.phase == 'Paused'
    ready: &backup-ready >-
      status.?phase.orValue('') == 'Complete'
      || !has(status.phase) && status.isTrue('Complete')
      || spec.?backupMode.orValue('') == 'log' && status.phase in ['Running', 'Stopped']
  - group: br.pingcap.com
    kind: [Backup, Restore]
    failed: status.phase in ['Failed', 'Invalid']
    suspended: status.phase == 'Paused'
    ready: *backup-ready
  - group: pingcap.com
    kind: BackupSchedule
    ready: true
  - group: br.pingcap.com
    kind: BackupSchedule
    ready: true
  - group: pingcap.com
    kind: TidbInitializer
    failed: status.phase == 'Failed'
    ready: status.phase == 'Completed'
    reason: status.phase
  - group: core.pingcap.com
    kind:
      - PDGroup
      - DMGroup
      - DMWorkerGroup
      - ResourceManagerGroup
      - RouterGroup
      - SchedulerGroup
      - SchedulingGroup
      - TiCDCGroup
      - TiDBGroup
      - TiFlashGroup
      - TiKVGroup
      - TiKVWorkerGroup
      - TiProxyGroup
      - TSOGroup
    suspended: status.isTrue('Suspended')
    ready: >-
      status.isTrue('Synced') && (status.isTrue('Ready') || spec.replicas == 0)
      && ['replicas', 'readyReplicas', 'updatedReplicas'].all(k,
        status[?k].orValue(0) == spec.replicas)
  - group: core.pingcap.com
    kind: Cluster
    suspended: status.isTrue('Suspended') || spec.paused
    ready: status.isTrue('Available')
