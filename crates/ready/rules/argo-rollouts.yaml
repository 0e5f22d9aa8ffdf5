# Argo Rollouts. From its API types and the code that works out a Rollout's phase.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # A Service or template that is not found makes the spec invalid only until it is applied.
  # A pause with a duration ends by itself. Versions before 1.0 have no phase, and the oldest keep
  # the stable hash under canary. Old pods linger by design where traffic is switched.
  - group: argoproj.io
    kind: Rollout
    failed: >-
      (!has(spec.workloadRef) || !has(status.workloadObservedGeneration)
      || status.workloadObservedGeneration == metadata.?annotations.orValue({})
      [?'rollout.argoproj.io/workload-generation'].orValue(status.workloadObservedGeneration))
      && (status.?abort.orValue(false)
      || status.reasonOf('Progressing') == 'ProgressDeadlineExceeded'
      || status.conditions.exists(c, c.type == 'InvalidSpec' && c.status == 'True'
      && !c.?message.orValue('').lowerAscii().contains('not found')))
    suspended: >-
      spec.?paused.orValue(false) || status.pauseConditions.exists(p,
      p.reason == 'CanaryPauseStep'
      ? !spec.?strategy.?canary.?steps[?status.?currentStepIndex.orValue(0)].?pause.?duration
      .hasValue()
      : p.reason != 'BlueGreenPause'
      || spec.?strategy.?blueGreen.?autoPromotionSeconds.orValue(0) == 0
      || !spec.strategy.blueGreen.?autoPromotionEnabled.orValue(true))
    ready: >-
      status.?phase.orValue('Healthy') == 'Healthy'
      && !status.isTrue('InvalidSpec') && status.reasonOf('Progressing') != 'RolloutAborted'
      && !status.?controllerPause.orValue(false) && size(status.?pauseConditions.orValue([])) == 0
      && (!has(spec.workloadRef) || !has(status.workloadObservedGeneration)
      || status.workloadObservedGeneration == metadata.?annotations.orValue({})
      [?'rollout.argoproj.io/workload-generation'].orValue(status.workloadObservedGeneration))
      && status.?updatedReplicas.orValue(0) >= spec.?replicas.orValue(1)
      && status.?availableReplicas.orValue(0) >= status.?updatedReplicas.orValue(0)
      && (has(status.phase)
      || spec.?restartAt.orValue('') in ['', status.?restartedAt.orValue('')]
      && (spec.?strategy.?blueGreen.hasValue()
      ? status.blueGreen.activeSelector == status.currentPodHash
      && status.?stableRS.orValue(status.currentPodHash) == status.currentPodHash
      : status.?stableRS.or(status.?canary.?stableRS).orValue('') == status.currentPodHash
      && (spec.?strategy.?canary.?trafficRouting.hasValue()
      || status.?replicas.orValue(0) <= status.?updatedReplicas.orValue(0))))
    reason: status.message
  # An inconclusive run has ended, and is never measured again.
  - group: argoproj.io
    kind: [AnalysisRun, Experiment]
    failed: status.isTrue('InvalidSpec') || status.phase in ['Failed', 'Error', 'Inconclusive']
    ready: status.phase == 'Successful'
    reason: "has(status.message) ? status.message : 'its phase is ' + status.phase"
  - group: argoproj.io
    kind: [AnalysisTemplate, ClusterAnalysisTemplate]
    ready: true
