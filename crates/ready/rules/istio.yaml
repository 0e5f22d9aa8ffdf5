# Istio. From its API definitions. Its configuration works once it exists, and gets a status only
# from analysis, health checks or ambient mode.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: networking.istio.io
    kind: [VirtualService, DestinationRule, Gateway, ServiceEntry, Sidecar, EnvoyFilter,
      ProxyConfig, WorkloadEntry, WorkloadGroup]
    ready: &sound >-
      !status.?conditions.orValue([]).exists(c, c.status == 'False')
      && !status.?validationMessages.orValue([]).exists(m,
      string(m.?level.orValue('')).upperAscii() == 'ERROR')
    reason: &analysis >-
      'analysis reports ' + status.validationMessages.filter(m,
      string(m.?level.orValue('')).upperAscii() == 'ERROR')[0].type.code
  - group: security.istio.io
    kind: [AuthorizationPolicy, PeerAuthentication, RequestAuthentication]
    ready: *sound
    reason: *analysis
  - group: telemetry.istio.io
    kind: Telemetry
    ready: *sound
    reason: *analysis
  - group: extensions.istio.io
    kind: [WasmPlugin, TrafficExtension]
    ready: *sound
    reason: *analysis
  # The operator retries after an error. What istioctl leaves as a record is never reconciled.
  - group: install.istio.io
    kind: IstioOperator
    suspended: status.status == 'ACTION_REQUIRED'
    ready: >-
      has(status.status) ? status.status == 'HEALTHY'
      : metadata.annotations['install.istio.io/ignoreReconcile'] == 'true'
    reason: "has(status.message) ? status.message : 'its status is ' + status.status"
