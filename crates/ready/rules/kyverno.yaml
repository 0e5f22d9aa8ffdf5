# Kyverno. From its CRDs and the controllers that set a policy's status.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The condition has replaced status.ready, and counts where there are both.
  - group: kyverno.io
    kind: [ClusterPolicy, Policy]
    ready: "has(status.conditions) ? status.isTrue('Ready') : status.ready"
  - group: kyverno.io
    kind: GlobalContextEntry
    ready: status.isTrue('Ready') || has(status.lastRefreshTime) && !status.isFalse('Ready')
  # These need not get a condition.
  - group: kyverno.io
    kind: [CleanupPolicy, ClusterCleanupPolicy, PolicyException]
    ready: "!status.isFalse('Ready')"
  - group: policies.kyverno.io
    kind: [ValidatingPolicy, MutatingPolicy, ImageValidatingPolicy, NamespacedValidatingPolicy,
      NamespacedMutatingPolicy, NamespacedImageValidatingPolicy]
    ready: >-
      status.conditionStatus.ready && status.conditionStatus.?conditions.orValue([]).all(c,
      (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0)))
    reason: &reason status.conditionStatus.conditions.filter(c, c.status != 'True')[0].message
  # Not every version reports on these.
  - group: policies.kyverno.io
    kind: [GeneratingPolicy, DeletingPolicy, NamespacedGeneratingPolicy, NamespacedDeletingPolicy,
      PolicyException]
    ready: status.?conditionStatus.?ready.orValue(true)
    reason: *reason
