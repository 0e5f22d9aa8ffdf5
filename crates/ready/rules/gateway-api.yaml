# Gateway API. From its API types. A reference that is missing or not permitted may be mended by
# another object of the same deploy, so only what is unsupported counts as failed.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: gateway.networking.k8s.io
    kind: GatewayClass
    failed: status.isFalse('Accepted') && status.reasonOf('Accepted').startsWith('Unsupported')
    ready: status.isTrue('Accepted')
  # A Gateway is programmed as soon as one listener is. Early versions say Ready instead.
  - group: gateway.networking.k8s.io
    kind: [Gateway, ListenerSet]
    failed: &unsupported >-
      ([status] + status.?listeners.orValue([])).exists(l, l.conditions.exists(c,
      c.type == 'Accepted' && c.status == 'False'
      && c.?reason.orValue('') in ['UnsupportedAddress', 'UnsupportedProtocol']
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0))))
    ready: &programmed >-
      (status.isTrue('Programmed') || status.isTrue('Ready'))
      && status.reasonOf('Accepted') != 'ListenersNotValid'
      && (!has(status.listeners)
      || spec.?listeners.orValue([]).all(w, status.listeners.exists(l, l.name == w.name)))
      && ([status] + status.?listeners.orValue([])).all(l,
      !l.isTrue('Conflicted') && !l.isTrue('Detached') && !l.isFalse('ResolvedRefs')
      && l.?conditions.orValue([]).all(c, !(c.type in ['Accepted', 'Programmed'])
      || c.status == 'True'
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0))))
    reason: &listener >-
      status.listeners.map(l, l.conditions.filter(c, c.type in ['Conflicted', 'Detached']
      ? c.status == 'True'
      : c.type in ['Accepted', 'Programmed', 'ResolvedRefs'] && c.status != 'True')
      .map(c, 'listener ' + l.name + ': '
      + c.?reason.orValue(c.type) + ': ' + c.?message.orValue('')))
      .filter(said, size(said) > 0)[0][0]
  - group: gateway.networking.x-k8s.io
    kind: XListenerSet
    failed: *unsupported
    ready: *programmed
    reason: *listener
  # Every parent that the spec names must have accepted this generation. Controllers may leave
  # entries behind for former parents, and may add entries that have no Accepted condition.
  - group: gateway.networking.k8s.io
    kind: [HTTPRoute, GRPCRoute, TLSRoute, TCPRoute, UDPRoute]
    failed: >-
      status.parents.exists(p, p.conditions.exists(c, c.type == 'Accepted' && c.status == 'False'
      && c.?reason.orValue('') in ['UnsupportedValue', 'IncompatibleFilters']
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0))))
    ready: >-
      (size(spec.?parentRefs.orValue([])) > 0 ? spec.parentRefs : [{}]).all(r,
      status.parents.exists(p, ['name', 'namespace', 'sectionName'].all(f,
      !(f in r) || p.parentRef[?f].orValue(r[f]) == r[f])
      && p.conditions.exists(c, c.type == 'Accepted' && c.status == 'True'
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0)))))
      && status.parents.all(p, !p.isTrue('PartiallyInvalid')
      && !p.conditions.exists(c, c.type in ['Accepted', 'ResolvedRefs', 'Programmed']
      && c.status == 'False')
      || !p.conditions.exists(c,
      (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0))))
    reason: >-
      size(status.?parents.orValue([])) == 0
      ? 'no controller has taken it up yet; if that lasts, check its parentRefs' :
      status.parents.map(p, p.conditions.filter(c, c.type == 'PartiallyInvalid'
      ? c.status == 'True'
      : c.type in ['Accepted', 'ResolvedRefs', 'Programmed'] && c.status != 'True')
      .map(c, p.parentRef.name + ': ' + c.?reason.orValue(c.type) + ': ' + c.?message.orValue('')))
      .filter(said, size(said) > 0)[0][0]
  - group: gateway.networking.k8s.io
    kind: [BackendTLSPolicy, BackendLBPolicy]
    ready: &attached >-
      size(status.ancestors) > 0 && status.ancestors.all(a, !a.isFalse('ResolvedRefs')
      && a.conditions.exists(c, c.type == 'Accepted' && c.status == 'True'
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0))))
    reason: &ancestor >-
      status.ancestors.map(a, a.conditions.filter(c,
      c.type in ['Accepted', 'ResolvedRefs'] && c.status != 'True')
      .map(c, c.?reason.orValue(c.type) + ': ' + c.?message.orValue('')))
      .filter(said, size(said) > 0)[0][0]
  - group: gateway.networking.x-k8s.io
    kind: XBackendTrafficPolicy
    ready: *attached
    reason: *ancestor
  - group: gateway.networking.k8s.io
    kind: ReferenceGrant
    ready: true
