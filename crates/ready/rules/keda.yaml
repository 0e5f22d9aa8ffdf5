# KEDA. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Active is false when there is nothing to do. Ready is false also while the target is missing.
  # Fallback means that the triggers cannot be read.
  - group: keda.sh
    kind: [ScaledObject, ScaledJob]
    suspended: >-
      status.isTrue('Paused') || 'autoscaling.keda.sh/paused-replicas' in metadata.annotations
    ready: >-
      status.isTrue('Ready') && !status.isTrue('Fallback')
      && (!status.isFalse('HPAActive') || status.reasonOf('HPAActive') == 'ScalingDisabled')
  - group: keda.sh
    kind: [TriggerAuthentication, ClusterTriggerAuthentication]
    ready: true
  - group: eventing.keda.sh
    kind: [CloudEventSource, ClusterCloudEventSource]
    ready: status.isTrue('Active')
