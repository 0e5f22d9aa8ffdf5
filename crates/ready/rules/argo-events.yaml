# Argo Events. From its API types and reconcilers. No kind has a Ready condition.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: argoproj.io
    kind: EventBus
    failed: status.reasonOf('Configured') == 'InvalidSpec'
    ready: status.isTrue('Configured') && status.isTrue('Deployed')
  # Deployed is false for as long as the EventBus is missing or not ready.
  - group: argoproj.io
    kind: EventSource
    failed: status.isFalse('SourcesProvided')
    ready: status.isTrue('SourcesProvided') && status.isTrue('Deployed')
  - group: argoproj.io
    kind: Sensor
    failed: >-
      status.isFalse('TriggersProvided')
      || status.reasonOf('DependenciesProvided') == 'InvalidDependencies'
    ready: >-
      status.isTrue('DependenciesProvided') && status.isTrue('TriggersProvided')
      && status.isTrue('Deployed')
