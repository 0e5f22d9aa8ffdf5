# cert-manager and trust-manager. From their API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # A request that has failed is made again only after an hour or more. A renewal that has failed
  # leaves a certificate that is still good.
  - group: cert-manager.io
    kind: Certificate
    failed: >-
      !status.isTrue('Ready') && status.conditions.exists(c, c.type == 'Issuing'
      && c.status == 'False' && has(status.lastFailureTime)
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0)))
    ready: >-
      !status.isTrue('Issuing') && status.conditions.exists(c, c.type == 'Ready'
      && c.status == 'True'
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0)))
    reason: status.conditions.filter(c, c.type == 'Issuing')[0].message
  - group: cert-manager.io
    kind: CertificateRequest
    failed: >-
      status.isTrue('Denied') || status.isTrue('InvalidRequest')
      || status.reasonOf('Ready') in ['Failed', 'Denied']
    ready: status.isTrue('Ready')
  - group: cert-manager.io
    kind: [Issuer, ClusterIssuer]
    ready: status.isTrue('Ready')
  # The state ready means that an order is still to be finalized.
  - group: acme.cert-manager.io
    kind: [Order, Challenge]
    failed: status.state in ['invalid', 'expired', 'errored']
    ready: status.state == 'valid'
    reason: "has(status.reason) ? status.reason : 'its state is ' + status.state"
  - group: trust.cert-manager.io
    kind: Bundle
    ready: status.isTrue('Synced')
  - group: trust-manager.io
    kind: ClusterBundle
    ready: status.isTrue('Synced')
