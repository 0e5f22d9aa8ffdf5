# Actions Runner Controller, in both of its modes. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Runners come and go with jobs, so none need be there. Older controllers write no phase, and no
  # status while there is no runner; an annotation then shows that GitHub knows the set. Outdated
  # runners need a newer version.
  - group: actions.github.com
    kind: [AutoscalingRunnerSet, EphemeralRunnerSet]
    failed: status.phase == 'Outdated'
    ready: >-
      (has(status.phase)
        ? status.phase == 'Running'
        : has(status.currentRunners)
          || has(status.currentReplicas)
          || (kind == 'EphemeralRunnerSet'
            ? spec.?replicas.orValue(0) == 0
            : spec.?minRunners.orValue(0) == 0 && 'runner-scale-set-id' in metadata.annotations))
      && status.?failedEphemeralRunners.orValue(0) == 0
      && (!has(status.runningEphemeralRunners) && !has(status.pendingEphemeralRunners)
        || status.?runningEphemeralRunners.orValue(0) >= spec.?minRunners.orValue(0))
    reason: status.phase
  - group: actions.github.com
    kind: EphemeralRunner
    failed: status.phase in ['Failed', 'Outdated']
    ready: status.phase == 'Succeeded' || status.phase == 'Running' && status.?ready.orValue(true)
    reason: >-
      status.phase + (has(status.message) ? ': ' + status.message : '')
  - group: actions.github.com
    kind: AutoscalingListener
    ready: true
  - group: actions.summerwind.dev
    kind: [RunnerDeployment, RunnerReplicaSet, RunnerSet]
    ready: >-
      [spec.?replicas.orValue(status.?desiredReplicas.orValue(1))].all(n,
        status.readyReplicas >= n && status.?updatedReplicas.orValue(n) >= n)
  - group: actions.summerwind.dev
    kind: Runner
    ready: status.ready
    reason: status.phase
  - group: actions.summerwind.dev
    kind: HorizontalRunnerAutoscaler
    ready: has(status.desiredReplicas)
