# Kubeflow's Spark operator. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # One that always restarts never completes, so it is ready while it runs. FAILING and
  # SUBMISSION_FAILED turn into FAILED once no retry is left.
  - group: sparkoperator.k8s.io
    kind: SparkApplication
    failed: status.applicationState.state == 'FAILED'
    suspended: >-
      spec.?suspend.orValue(false) && status.?applicationState.?state.orValue('') != 'COMPLETED'
    ready: >-
      status.applicationState.state == 'COMPLETED'
      || status.applicationState.state == 'RUNNING' && spec.restartPolicy.type == 'Always'
        && status.?executorState.orValue({}).filter(k, status.executorState[k] == 'RUNNING').size()
          >= (spec.?dynamicAllocation.?enabled.orValue(false)
            ? spec.dynamicAllocation.?minExecutors.orValue(0)
            : spec.?executor.?instances.orValue(1))
    reason: >-
      status.applicationState.state
      + (has(status.applicationState.errorMessage)
        ? ': ' + status.applicationState.errorMessage
        : '')
  - group: sparkoperator.k8s.io
    kind: ScheduledSparkApplication
    failed: status.scheduleState == 'FailedValidation'
    ready: spec.?suspend.orValue(false) || status.scheduleState == 'Scheduled'
    reason: status.reason
  - group: sparkoperator.k8s.io
    kind: SparkConnect
    ready: status.state == 'Ready'
    reason: status.state
