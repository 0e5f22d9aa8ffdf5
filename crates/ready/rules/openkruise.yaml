# OpenKruise. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # A partition, which is a number or a percentage, keeps that many pods at an old revision. In
  # v1beta1 it is under rollingUpdate, and so is paused.
  - group: apps.kruise.io
    kind: CloneSet
    failed: >-
      status.isFalse('Progressing') && status.reasonOf('Progressing') == 'ProgressDeadlineExceeded'
    suspended: >-
      spec.updateStrategy.?rollingUpdate.orValue(spec.updateStrategy).paused
      && status.?updatedReplicas.orValue(0) < spec.?replicas.orValue(1)
    ready: >-
      has(status.observedGeneration) && !status.isTrue('FailedScale')
      && !status.isTrue('FailedUpdate')
      && ['replicas', 'readyReplicas', 'availableReplicas'].all(k,
        status[?k].orValue(0) == spec.?replicas.orValue(1))
      && [spec.?updateStrategy.orValue({})].map(u,
        u.?rollingUpdate.orValue(u).?partition.orValue(0)).all(p,
        status.?updatedReadyReplicas.orValue(0)
          >= status.?expectedUpdatedReplicas.orValue(spec.?replicas.orValue(1)
            - (type(p) == int
              ? p
              : (int(p.replace('%', '')) * spec.?replicas.orValue(1) + 99) / 100)))
    reason: >-
      status.isTrue('FailedScale') || status.isTrue('FailedUpdate') || status.isFalse('Progressing')
      ? ''
      : string(status.?availableReplicas.orValue(0)) + ' of ' + string(spec.?replicas.orValue(1))
        + ' pods are available, and ' + string(status.?updatedReplicas.orValue(0)) + ' updated'
  - group: apps.kruise.io
    kind: StatefulSet
    suspended: >-
      spec.updateStrategy.rollingUpdate.paused
      && status.?updatedReplicas.orValue(0) < spec.?replicas.orValue(1)
    ready: >-
      has(status.observedGeneration) && !status.isTrue('FailedCreatePod')
      && !status.isTrue('FailedUpdatePod')
      && ['replicas', 'readyReplicas'].all(k, status[?k].orValue(0) == spec.?replicas.orValue(1))
      && (!has(status.availableReplicas) || status.availableReplicas == spec.?replicas.orValue(1))
      && (spec.?updateStrategy.?type.orValue('') == 'OnDelete'
        || status.?updatedReplicas.orValue(0)
          >= spec.?replicas.orValue(1) - spec.?updateStrategy.?rollingUpdate.?partition.orValue(0))
    reason: >-
      status.isTrue('FailedCreatePod') || status.isTrue('FailedUpdatePod')
      ? ''
      : string(status.?readyReplicas.orValue(0)) + ' of ' + string(spec.?replicas.orValue(1))
        + ' pods are ready, and ' + string(status.?updatedReplicas.orValue(0)) + ' updated'
  - group: apps.kruise.io
    kind: DaemonSet
    suspended: >-
      spec.updateStrategy.rollingUpdate.paused
      && status.?updatedNumberScheduled.orValue(0) < status.desiredNumberScheduled
    ready: >-
      has(status.observedGeneration)
      && status.?numberAvailable.orValue(0) >= status.desiredNumberScheduled
      && (spec.?updateStrategy.?type.orValue('') == 'OnDelete'
        || [spec.?updateStrategy.?rollingUpdate.?partition.orValue(0)].all(p,
          status.?updatedNumberScheduled.orValue(0)
            >= status.desiredNumberScheduled
              - (type(p) == int
                ? p
                : (int(p.replace('%', '')) * status.desiredNumberScheduled + 99) / 100)))
    reason: >-
      string(status.?numberAvailable.orValue(0)) + ' of ' + string(status.desiredNumberScheduled)
      + ' pods are available, and ' + string(status.?updatedNumberScheduled.orValue(0)) + ' updated'
  - group: apps.kruise.io
    kind: SidecarSet
    suspended: spec.updateStrategy.paused && status.updatedPods < status.matchedPods
    ready: >-
      status.readyPods >= status.matchedPods
      && (spec.?updateStrategy.?type.orValue('') == 'NotUpdate'
        || [spec.?updateStrategy.?partition.orValue(0)].all(p,
          status.updatedPods
            >= status.matchedPods
              - (type(p) == int ? p : (int(p.replace('%', '')) * status.matchedPods + 99) / 100)))
  - group: apps.kruise.io
    kind: UnitedDeployment
    ready: >-
      has(status.observedGeneration) && !status.isTrue('SubsetFailure')
      && !status.isFalse('SubsetProvisioned') && !status.isFalse('SubsetUpdated')
      && status.replicas >= spec.?replicas.orValue(0)
      && status.?readyReplicas.orValue(0) >= spec.?replicas.orValue(status.replicas)
      && (status.?updatedReplicas.orValue(0) == status.replicas
        || spec.updateStrategy.manualUpdate.partitions.exists(k,
          spec.updateStrategy.manualUpdate.partitions[k] > 0))
  # With the completion policy Never it stays running, to serve new nodes. It can also complete
  # although pods have failed.
  - group: apps.kruise.io
    kind: BroadcastJob
    failed: status.phase == 'failed' || status.phase == 'completed' && status.failed > 0
    suspended: >-
      status.?phase.orValue('') == 'paused'
      || spec.paused && status.?phase.orValue('') != 'completed'
    ready: >-
      status.phase == 'completed'
      || spec.completionPolicy.type == 'Never' && status.desired > 0
        && status.succeeded >= status.desired
    reason: status.phase
  - group: apps.kruise.io
    kind: ImagePullJob
    failed: has(status.completionTime) && status.failed > 0
    ready: has(status.completionTime) || status.desired > 0 && status.succeeded >= status.desired
    reason: status.message
  - group: apps.kruise.io
    kind: ResourceDistribution
    ready: >-
      has(status.observedGeneration) && status.?failed.orValue(0) == 0
      && status.?succeeded.orValue(0) == status.?desired.orValue(0)
  - group: apps.kruise.io
    kind: [AdvancedCronJob, PersistentPodState, PodProbeMarker, WorkloadSpread]
    ready: true
  - group: policy.kruise.io
    kind: PodUnavailableBudget
    ready: status.currentAvailable >= status.desiredAvailable
