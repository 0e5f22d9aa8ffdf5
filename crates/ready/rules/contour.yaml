# Contour. From its API types and the code that validates an HTTPProxy.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # It is also invalid while a Service, a Secret or an included proxy is missing, so only errors
  # that lie in its own spec count as failed.
  - group: projectcontour.io
    kind: HTTPProxy
    failed: >-
      status.conditions.exists(c, c.type == 'Valid' && c.errors.exists(e,
      e.type in ['RouteError', 'CORSError', 'IPFilterError', 'PrefixReplaceError',
      'RootNamespaceError']
      || e.reason in ['FQDNNotSpecified', 'NothingDefined', 'ServicePortInvalid',
      'PathMatchConditionsNotValid', 'DuplicateMatchConditions', 'TLSConfigNotValid',
      'TLSIncompatibleFeatures', 'TLSMustBeConfigured']))
    ready: status.currentStatus == 'valid' && !status.isFalse('Valid')
    reason: >-
      status.?conditions[?0].?errors[?0].?message.orValue(status.description)
  - group: projectcontour.io
    kind: ExtensionService
    ready: status.isTrue('Valid')
  - group: projectcontour.io
    kind: [TLSCertificateDelegation, ContourConfiguration, ContourDeployment]
    ready: true
