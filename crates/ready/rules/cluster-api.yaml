# Cluster API. From its API types and controllers. In v1beta1 every condition is good when true,
# and those of v1beta2 may be there too, under status.v1beta2. Some of the latter are good when
# false. The phases Provisioned and Running say nothing of health.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: cluster.x-k8s.io
    kind: [Cluster, Machine]
    failed: &failed >-
      has(status.failureReason) || has(status.failureMessage) || status.phase == 'Failed'
    suspended: &paused >-
      spec.?paused.orValue(false) || status.isTrue('Paused')
      || 'cluster.x-k8s.io/paused' in metadata.annotations
    ready: >-
      status.phase == (kind == 'Cluster' ? 'Provisioned' : 'Running')
      && (status.isTrue('Ready') || status.isTrue('Available'))
      && (status.?conditions.orValue([]) + status.?v1beta2.?conditions.orValue([])).all(c,
      c.status != (c.type in ['RollingOut', 'ScalingUp', 'ScalingDown', 'Remediating', 'Updating',
      'Deleting', 'Paused'] ? 'True' : 'False'))
    reason: &reason status.failureMessage
  # Only a MachineDeployment of v1beta1 counts updatedReplicas.
  - group: cluster.x-k8s.io
    kind: [MachineDeployment, MachineSet, MachinePool]
    failed: *failed
    suspended: *paused
    ready: >-
      (kind == 'MachineSet' ? has(status.observedGeneration) : status.phase == 'Running')
      && [status.?replicas.orValue(0), status.?readyReplicas.orValue(0),
      status.?availableReplicas.or(status.?readyReplicas).orValue(0),
      status.?upToDateReplicas.or(status.?updatedReplicas)
      .orValue(kind == 'MachineDeployment' ? 0 : spec.?replicas.orValue(1))]
      .all(n, n == spec.?replicas.orValue(1))
      && (status.?conditions.orValue([]) + status.?v1beta2.?conditions.orValue([])).all(c,
      c.status != (c.type in ['RollingOut', 'ScalingUp', 'ScalingDown', 'Remediating', 'Updating',
      'Deleting', 'Paused'] ? 'True' : 'False'))
    reason: *reason
  # status.version is the lowest version among its machines.
  - group: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    failed: *failed
    suspended: *paused
    ready: >-
      (status.isTrue('Ready') || status.isTrue('Available'))
      && (!has(status.version) || status.version == spec.version)
      && [status.?replicas, status.?readyReplicas,
      status.?upToDateReplicas.or(status.?updatedReplicas)]
      .all(n, n.orValue(0) == spec.?replicas.orValue(1))
      && (status.?conditions.orValue([]) + status.?v1beta2.?conditions.orValue([])).all(c,
      c.status != (c.type in ['RollingOut', 'ScalingUp', 'ScalingDown', 'Remediating', 'Updating',
      'Deleting', 'Paused'] ? 'True' : 'False'))
    reason: *reason
  - group: cluster.x-k8s.io
    kind: MachineHealthCheck
    suspended: *paused
    ready: >-
      status.isTrue('RemediationAllowed')
      && status.?currentHealthy.orValue(0) >= status.?expectedMachines.orValue(0)
  # A false RefVersionsUpToDate is only a warning.
  - group: cluster.x-k8s.io
    kind: ClusterClass
    suspended: *paused
    ready: status.isTrue('VariablesReady') || status.isTrue('VariablesReconciled')
  - group: bootstrap.cluster.x-k8s.io
    kind: KubeadmConfig
    failed: *failed
    suspended: *paused
    ready: >-
      status.?ready.or(status.?initialization.?dataSecretCreated).orValue(false)
      && !status.isFalse('Ready')
    reason: *reason
  # It has no condition while it selects no cluster.
  - group: addons.cluster.x-k8s.io
    kind: ClusterResourceSet
    ready: has(status.observedGeneration) && !status.isFalse('ResourcesApplied')
  - group: runtime.cluster.x-k8s.io
    kind: ExtensionConfig
    ready: status.isTrue('Discovered')
  - group: cluster.x-k8s.io
    kind: MachineDrainRule
    ready: true
  - group: bootstrap.cluster.x-k8s.io
    kind: KubeadmConfigTemplate
    ready: true
  - group: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlaneTemplate
    ready: true
