# KServe. From its API types and the code that sets an InferenceService's status.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Ready stays true while an old model serves. A serverless model that is scaled to zero goes
  # back to InProgress, so there its revisions tell. A missing runtime may yet be applied, and a
  # load that has failed is tried again when the pod restarts.
  - group: serving.kserve.io
    kind: InferenceService
    ignoreObservedGeneration: true
    failed: >-
      status.modelStatus.transitionStatus == 'InvalidSpec'
      && !(status.modelStatus.?lastFailureInfo.?reason.orValue('')
      in ['NoSupportingRuntime', 'RuntimeNotRecognized'])
    suspended: &stopped status.isTrue('Stopped')
    ready: >-
      status.isTrue('Ready') && !status.isFalse('LatestDeploymentReady')
      && status.?components.orValue({}).all(c,
      status.components[c].?latestCreatedRevision.orValue('')
      == status.components[c].?latestReadyRevision.orValue(
      status.components[c].?latestCreatedRevision.orValue('')))
      && (status.?modelStatus.?transitionStatus.orValue('') in ['', 'UpToDate']
      || status.modelStatus.transitionStatus == 'InProgress'
      && has(status.components.predictor.latestReadyRevision))
    reason: >-
      status.modelStatus.transitionStatus in ['InvalidSpec', 'BlockedByFailedLoad']
      ? status.modelStatus.lastFailureInfo.message : ''
  - group: serving.kserve.io
    kind: [InferenceGraph, LLMInferenceService, TrainedModel]
    suspended: *stopped
    ready: status.isTrue('Ready')
  - group: serving.kserve.io
    kind: [ServingRuntime, ClusterServingRuntime, ClusterStorageContainer]
    ready: true
