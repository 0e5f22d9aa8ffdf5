# The Flink Kubernetes operator. From its CRDs and status classes.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Any error before the first deployment shows as FAILED, and is tried again. After a rollback it
  # runs an earlier spec. A session cluster has no job, and older operators write no lifecycle
  # state.
  - group: flink.apache.org
    kind: [FlinkDeployment, FlinkSessionJob]
    failed: >-
      status.?lifecycleState.orValue('') == 'ROLLED_BACK'
      || status.lifecycleState == 'FAILED' && has(status.reconciliationStatus.lastReconciledSpec)
        && string(spec.?flinkConfiguration[?'kubernetes.operator.job.restart.failed'].orValue(''))
          != 'true'
    suspended: spec.job.state == 'suspended'
    ready: >-
      status.?lifecycleState.orValue('STABLE') == 'STABLE' && status.?error.orValue('') == ''
      && status.?reconciliationStatus.?state.orValue('DEPLOYED') == 'DEPLOYED'
      && status.?reconciliationStatus.?success.orValue(true)
      && (status.?jobStatus.?state.orValue('') == 'FINISHED' && has(spec.job)
        || (kind == 'FlinkSessionJob' || status.jobManagerDeploymentStatus == 'READY')
          && status.?jobStatus.?state.orValue('')
            in (kind == 'FlinkDeployment' && !has(spec.job)
              ? ['', 'RUNNING', 'FINISHED']
              : ['RUNNING']))
    reason: >-
      status.?error.orValue('') != ''
      ? status.error
      : status.lifecycleState
        + (has(spec.job) ? ', and its job is ' + status.?jobStatus.?state.orValue('not there') : '')
  - group: flink.apache.org
    kind: FlinkBlueGreenDeployment
    ready: >-
      status.blueGreenState in ['ACTIVE_BLUE', 'ACTIVE_GREEN'] && status.?error.orValue('') == ''
      && status.jobStatus.state in ['RUNNING', 'FINISHED']
    reason: status.?error.orValue(status.blueGreenState)
  # A failed one is tried again up to its backoff limit, and by default for ever.
  - group: flink.apache.org
    kind: FlinkStateSnapshot
    failed: >-
      status.state == 'ABANDONED'
      || status.state == 'FAILED' && spec.backoffLimit >= 0 && status.failures > spec.backoffLimit
    ready: status.state == 'COMPLETED'
    reason: status.?error.orValue(status.state)
