# Grafana operator, version 5. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # A stage that has failed is retried.
  - group: grafana.integreatly.org
    kind: Grafana
    suspended: spec.suspend
    ready: >-
      status.stage == 'complete' && status.stageStatus == 'success'
      && !status.isFalse('GrafanaReady')
    reason: status.lastMessage
  # Each kind has a condition of its own, such as DashboardSynchronized; early versions have only
  # a hash. InvalidSpec also covers a Secret, a ConfigMap or a URL that cannot be read for now.
  - group: grafana.integreatly.org
    kind: [GrafanaDashboard, GrafanaDatasource, GrafanaFolder, GrafanaAlertRuleGroup,
      GrafanaContactPoint, GrafanaLibraryPanel, GrafanaManifest, GrafanaMuteTiming,
      GrafanaNotificationPolicy, GrafanaNotificationTemplate, GrafanaServiceAccount]
    failed: >-
      status.isTrue('InvalidSpec') && status.reasonOf('InvalidSpec')
      in ['InvalidDuration', 'InvalidPatch', 'CyclicParent', 'FieldsMutuallyExclusive']
    suspended: spec.suspend
    ready: >-
      !status.?NoMatchingInstances.orValue(false) && !['NoMatchingInstance', 'NoMatchingFolder',
      'InvalidSpec', 'NotificationPolicyLoopDetected', 'Suspended'].exists(t, status.isTrue(t))
      && (size(status.?conditions.orValue([])) > 0
      ? status.conditions.exists(c, c.type.endsWith('Synchronized') && c.status == 'True'
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0)))
      : status.hash != '' && status.?lastMessage.orValue('') == '')
    reason: status.lastMessage
  # It is applied as a part of the policy that selects it.
  - group: grafana.integreatly.org
    kind: GrafanaNotificationPolicyRoute
    ready: "!status.isTrue('InvalidSpec')"
