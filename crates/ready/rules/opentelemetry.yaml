# OpenTelemetry operator. From its API types and the code that sets a collector's status.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Ready says only that it was reconciled. statusReplicas is text such as 1/2, and is 0/0 at
  # first. A sidecar has no pods of its own.
  - group: opentelemetry.io
    kind: OpenTelemetryCollector
    suspended: spec.managementState == 'unmanaged'
    ready: >-
      !status.isFalse('Ready') && (spec.?mode.orValue('') == 'sidecar' ? has(status.version)
      : [status.scale.statusReplicas.split('/')].all(n, n[0] == n[1] && int(n[0])
      >= (spec.?mode.orValue('') == 'daemonset' ? 1 : spec.?replicas.orValue(1))))
    reason: "status.isFalse('Ready') ? '' : status.scale.statusReplicas + ' pods are ready'"
  # The version is all that these report, once they have been reconciled.
  - group: opentelemetry.io
    kind: [TargetAllocator, OpAMPBridge]
    ready: has(status.version)
  - group: opentelemetry.io
    kind: Instrumentation
    ready: true
