# KubeRay. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The state stays ready once it has been so, whatever becomes of the pods. Older operators write
  # no conditions, and count only available workers.
  - group: ray.io
    kind: RayCluster
    ignoreObservedGeneration: true
    suspended: spec.suspend
    ready: >-
      (status.?state.orValue('') == 'ready'
        || !has(status.state) && status.isTrue('RayClusterProvisioned'))
      && !status.isFalse('HeadPodReady') && !status.isFalse('RayClusterProvisioned')
      && !status.isTrue('ReplicaFailure')
      && status.?readyWorkerReplicas.orValue(has(status.conditions)
        ? 0
        : status.?availableWorkerReplicas.orValue(0))
        >= status.?desiredWorkerReplicas.orValue(0)
  - group: ray.io
    kind: RayService
    ignoreObservedGeneration: true
    suspended: spec.suspend
    ready: >-
      (has(status.conditions) ? status.isTrue('Ready') : status.serviceStatus == 'Running')
      && !status.isTrue('UpgradeInProgress') && !status.isTrue('RollbackInProgress')
      && status.?pendingServiceStatus.?rayClusterName.orValue('') == ''
      && status.?activeServiceStatus.?applicationStatuses.orValue({}).all(k,
        status.activeServiceStatus.applicationStatuses[k].status == 'RUNNING')
  # A job that has failed may be tried again until its deployment has ended too.
  - group: ray.io
    kind: RayJob
    failed: >-
      status.jobDeploymentStatus in ['Failed', 'ValidationFailed']
      || status.jobDeploymentStatus == 'Complete' && status.jobStatus in ['FAILED', 'STOPPED']
    suspended: >-
      status.?jobDeploymentStatus.orValue('') == 'Waiting'
      || spec.suspend && status.?jobStatus.orValue('') != 'SUCCEEDED'
    ready: status.jobStatus == 'SUCCEEDED'
    reason: >-
      status.jobDeploymentStatus + (has(status.message) ? ': ' + status.message : '')
  - group: ray.io
    kind: RayCronJob
    ready: true
