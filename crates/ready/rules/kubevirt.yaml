# KubeVirt and its Containerized Data Importer. From their API types.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # RestartRequired means that it runs with an earlier spec. Errors of scheduling, images and
  # volumes are tried again.
  - group: kubevirt.io
    kind: VirtualMachine
    ignoreObservedGeneration: true
    suspended: >-
      ['Paused', 'RestartRequired', 'ManualRecoveryRequired'].exists(t, status.isTrue(t))
      || spec.runStrategy == 'Manual' && status.printableStatus == 'Stopped'
        && !has(status.stateChangeRequests)
    ready: >-
      !status.isTrue('Failure')
      && (spec.?runStrategy.orValue('') == 'Halted' || !spec.?running.orValue(true)
        ? status.printableStatus == 'Stopped'
        : status.?ready.orValue(status.isTrue('Ready'))
          && status.?printableStatus.orValue('Running') == 'Running')
    reason: >-
      ['RestartRequired', 'Failure'].exists(t, status.isTrue(t)) ? '' : status.printableStatus
  - group: kubevirt.io
    kind: VirtualMachineInstance
    failed: status.phase == 'Failed'
    suspended: status.isTrue('Paused')
    ready: >-
      status.phase == 'Succeeded'
      || status.phase == 'Running' && status.isTrue('Ready') && !status.isFalse('Synchronized')
  - group: kubevirt.io
    kind: VirtualMachineInstanceReplicaSet
    suspended: spec.paused
    ready: &virtual-machine-instance-replica-set-ready >-
      status.?replicas.orValue(0) == spec.?replicas.orValue(1)
      && status.?readyReplicas.orValue(0) == spec.?replicas.orValue(1)
      && !status.isTrue('ReplicaFailure')
  - group: pool.kubevirt.io
    kind: VirtualMachinePool
    suspended: spec.paused
    ready: *virtual-machine-instance-replica-set-ready
  - group: kubevirt.io
    kind: VirtualMachineInstanceMigration
    failed: status.phase == 'Failed'
    ready: status.phase == 'Succeeded'
    reason: status.phase
  - group: clone.kubevirt.io
    kind: VirtualMachineClone
    failed: status.phase == 'Failed'
    ready: status.phase == 'Succeeded'
    reason: status.phase
  - group: kubevirt.io
    kind: KubeVirt
    ready: >-
      status.phase == 'Deployed' && status.isTrue('Available') && !status.isTrue('Progressing')
      && !status.isTrue('Degraded')
      && status.?observedDeploymentID.orValue('') == status.?targetDeploymentID.orValue('')
  - group: snapshot.kubevirt.io
    kind: VirtualMachineSnapshot
    failed: status.phase == 'Failed'
    ready: status.readyToUse
  - group: snapshot.kubevirt.io
    kind: VirtualMachineRestore
    failed: status.isTrue('Failure')
    ready: status.complete
  - group: instancetype.kubevirt.io
    kind:
      - VirtualMachineInstancetype
      - VirtualMachineClusterInstancetype
      - VirtualMachineClusterPreference
      - VirtualMachinePreference
    ready: true
  - group: migrations.kubevirt.io
    kind: MigrationPolicy
    ready: true
  # It waits for someone to upload an image, or to name the next checkpoint of an import.
  - group: cdi.kubevirt.io
    kind: DataVolume
    failed: status.phase == 'Failed'
    suspended: status.phase in ['UploadReady', 'Paused']
    ready: status.phase == 'Succeeded' && !status.isFalse('Ready')
    reason: >-
      status.phase + (status.reasonOf('Running') != '' ? ': ' + status.reasonOf('Running') : '')
  - group: cdi.kubevirt.io
    kind: DataSource
    ready: status.isTrue('Ready')
  - group: cdi.kubevirt.io
    kind: DataImportCron
    ready: status.isTrue('UpToDate')
  - group: cdi.kubevirt.io
    kind: CDI
    ready: >-
      status.phase == 'Deployed' && status.isTrue('Available') && !status.isTrue('Progressing')
      && !status.isTrue('Degraded')
