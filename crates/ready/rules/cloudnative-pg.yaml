# CloudNativePG. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Ready only repeats the phase, which stays healthy during hibernation. A missing plugin or image
  # catalog may yet come, and a failed backup does not stop the database.
  - group: postgresql.cnpg.io
    kind: Cluster
    failed: >-
      status.phase
      in ['Cluster is unrecoverable and needs manual intervention', 'Invalid cluster definition']
    suspended: >-
      status.?phase.orValue('') == 'Waiting for user action'
      || metadata.?annotations[?'cnpg.io/hibernation'].orValue('') == 'on'
      || metadata.?annotations[?'cnpg.io/reconciliationLoop'].orValue('') == 'disabled'
      || !(metadata.?annotations[?'cnpg.io/fencedInstances'].orValue('') in ['', '[]'])
    ready: >-
      status.phase == 'Cluster in healthy state' && !status.isFalse('Ready')
      && !status.isFalse('ContinuousArchiving') && !status.isFalse('ConsistentSystemID')
      && !status.isTrue('cnpg.io/hibernation')
      && status.readyInstances == spec.?instances.orValue(status.readyInstances)
      && status.readyInstances == status.?instances.orValue(status.readyInstances)
      && status.?currentPrimary.orValue('') == status.?targetPrimary.orValue('')
    reason: >-
      status.isFalse('ContinuousArchiving')
      ? 'it cannot archive its write-ahead log'
      : status.phase + (has(status.phaseReason) ? ': ' + status.phaseReason : '')
        + ' (ready instances: ' + string(status.?readyInstances.orValue(0)) + ')'
  - group: postgresql.cnpg.io
    kind: Backup
    failed: status.phase in ['failed', 'invalid backup definition']
    ready: status.phase == 'completed'
    reason: >-
      status.phase + (has(status.error) ? ': ' + status.error : '')
  - group: postgresql.cnpg.io
    kind: ScheduledBackup
    ready: status.?error.orValue('') == ''
    reason: status.error
  # Older operators write no phase. The count is of its pods, ready or not.
  - group: postgresql.cnpg.io
    kind: Pooler
    suspended: spec.pgbouncer.paused
    ready: >-
      status.?phase.orValue('active') == 'active' && status.?error.orValue('') == ''
      && status.?instances.orValue(0) >= spec.?instances.orValue(1)
    reason: status.phaseReason
  - group: postgresql.cnpg.io
    kind: [Database, DatabaseRole, Publication, Subscription]
    ready: status.applied
    reason: status.message
  - group: postgresql.cnpg.io
    kind: [ImageCatalog, ClusterImageCatalog]
    ready: true
