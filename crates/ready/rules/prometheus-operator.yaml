# Prometheus operator. From its API types and the code that reports on its StatefulSets.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Available has a third status, Degraded, and is true while old pods serve. Early versions have
  # only the counts.
  - group: monitoring.coreos.com
    kind: [Prometheus, PrometheusAgent, Alertmanager, ThanosRuler]
    suspended: spec.paused
    ready: >-
      (has(status.conditions) ? status.isTrue('Available')
      : status.availableReplicas >= spec.?replicas.orValue(1) * spec.?shards.orValue(1))
      && status.?conditions.orValue([]).all(c, !(c.type in ['Available', 'Reconciled'])
      || c.status == 'True'
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0)))
      && status.?updatedReplicas.orValue(0) >= status.?replicas.orValue(0)
      && status.?unavailableReplicas.orValue(0) == 0
  # These have bindings only behind a feature gate. One is refused also while a Secret is missing.
  - group: monitoring.coreos.com
    kind: [ServiceMonitor, PodMonitor, Probe, PrometheusRule, ScrapeConfig, AlertmanagerConfig]
    ready: >-
      status.?bindings.orValue([]).all(b, b.?conditions.orValue([]).all(c, c.type != 'Accepted'
      || c.status == 'True'
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0))))
    reason: status.bindings.filter(b, b.isFalse('Accepted'))[0].conditions[0].message
