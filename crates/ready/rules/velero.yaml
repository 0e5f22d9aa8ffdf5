# Velero. From its CRDs and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # One that has partly failed while it still runs can only end as PartiallyFailed.
  - group: velero.io
    kind: [Backup, Restore, DataDownload, DataUpload, PodVolumeBackup, PodVolumeRestore]
    failed: status.phase.contains('Failed') || status.phase == 'Canceled'
    ready: status.phase == 'Completed'
    reason: >-
      status.phase
      + (has(status.failureReason)
        ? ': ' + status.failureReason
        : has(status.validationErrors)
        ? ': ' + status.validationErrors.join('; ')
        : has(status.message)
        ? ': ' + status.message
        : '')
  - group: velero.io
    kind: Schedule
    failed: status.phase == 'FailedValidation'
    ready: spec.?paused.orValue(false) || status.phase == 'Enabled'
    reason: >-
      status.phase + (has(status.validationErrors) ? ': ' + status.validationErrors.join('; ') : '')
  - group: velero.io
    kind: [BackupStorageLocation, BackupRepository]
    ready: status.phase in ['Available', 'Ready']
    reason: >-
      status.phase + (has(status.message) ? ': ' + status.message : '')
  # No controller checks it, so it usually has no phase.
  - group: velero.io
    kind: VolumeSnapshotLocation
    ready: status.?phase.orValue('') != 'Unavailable'
