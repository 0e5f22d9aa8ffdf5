# Longhorn. From its API types.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The robustness of a detached volume is unknown. A faulted one may be salvaged automatically, and
  # a standby restores for good.
  - group: longhorn.io
    kind: Volume
    ready: >-
      (status.state == 'attached' && status.robustness == 'healthy'
        || status.state == 'detached' && status.?robustness.orValue('') != 'faulted'
          && spec.?nodeID.orValue('') == '')
      && !status.isFalse('Scheduled') && !status.isTrue('WaitForBackingImage')
      && !status.?expansionRequired.orValue(false)
      && (!status.?restoreRequired.orValue(false) || status.?isStandby.orValue(false))
      && status.?cloneStatus.?state.orValue('') in ['', 'completed']
    reason: >-
      'it is ' + status.state + ', and its robustness is ' + status.robustness
  - group: longhorn.io
    kind: Node
    ready: >-
      status.isTrue('Ready')
      && status.?diskStatus.orValue({}).all(k, !status.diskStatus[k].isFalse('Ready'))
  - group: longhorn.io
    kind: [Backup, BackupBackingImage, SystemBackup, SystemRestore]
    failed: status.state == 'Error'
    ready: status.state in ['Completed', 'Ready']
    reason: >-
      status.state + (status.?error.orValue('') != '' ? ': ' + status.error : '')
  # One with no URL is switched off.
  - group: longhorn.io
    kind: BackupTarget
    ready: >-
      status.?available.orValue(false)
      || has(status.available) && spec.?backupTargetURL.orValue('') == ''
  - group: longhorn.io
    kind: BackingImage
    ready: >-
      size(status.diskFileStatusMap) > 0
      && status.diskFileStatusMap.all(k, status.diskFileStatusMap[k].state == 'ready')
  - group: longhorn.io
    kind: EngineImage
    ready: status.state == 'deployed' && !status.?incompatible.orValue(false)
    reason: status.state
  - group: longhorn.io
    kind: Snapshot
    ready: status.readyToUse
    reason: status.error
  - group: longhorn.io
    kind: [RecurringJob, Setting]
    ready: true
