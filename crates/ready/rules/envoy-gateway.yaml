# Envoy Gateway. From its API types. Its reason Invalid also covers what is missing for now.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Versions before 1.0 have conditions, and no ancestors. A patch must also be programmed.
  - group: gateway.envoyproxy.io
    kind: [BackendTrafficPolicy, ClientTrafficPolicy, SecurityPolicy, EnvoyExtensionPolicy,
      EnvoyPatchPolicy]
    failed: status.ancestors.exists(a, a.reasonOf('Accepted') == 'Disabled')
    ready: >-
      (size(status.?ancestors.orValue([])) > 0 ? status.ancestors : [status]).all(a,
      (kind != 'EnvoyPatchPolicy' || a.isTrue('Programmed'))
      && a.conditions.exists(c, c.type == 'Accepted' && c.status == 'True'
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0))))
    reason: &ancestor >-
      status.ancestors.map(a, a.conditions.filter(c,
      c.type in ['Accepted', 'Programmed'] && c.status != 'True')
      .map(c, c.?reason.orValue(c.type) + ': ' + c.?message.orValue('')))
      .filter(said, size(said) > 0)[0][0]
  - group: gateway.envoyproxy.io
    kind: Backend
    ready: status.isTrue('Accepted') && !status.isTrue('Invalid')
  # An EnvoyProxy has ancestors only in late versions, and only once something refers to it.
  - group: gateway.envoyproxy.io
    kind: [EnvoyProxy, HTTPRouteFilter]
    ready: "!status.?ancestors.orValue([]).exists(a, a.isFalse('Accepted'))"
    reason: *ancestor
