# Kong's ingress controller and operator. From their CRDs and the generator of their controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Programmed is also false while a plugin or a credential that it names is missing.
  - group: configuration.konghq.com
    kind: [KongConsumer, KongConsumerGroup, KongVault, KongCustomEntity, KongService, KongRoute,
      KongUpstream, KongTarget, KongCertificate, KongCACertificate, KongSNI, KongKey, KongKeySet,
      KongPluginBinding, KongCredentialACL, KongCredentialAPIKey, KongCredentialBasicAuth,
      KongCredentialHMAC, KongCredentialJWT]
    ready: status.isTrue('Programmed')
  # The ingress controller never updates a plugin's condition, which may stay Unknown for good.
  - group: configuration.konghq.com
    kind: [KongPlugin, KongClusterPlugin, KongIngress, IngressClassParameters]
    ready: "!status.isFalse('Programmed')"
  # It has ancestors only once a Service uses it.
  - group: configuration.konghq.com
    kind: KongUpstreamPolicy
    ready: >-
      !status.?ancestors.orValue([]).exists(a, a.isFalse('Accepted') || a.isFalse('Programmed'))
  - group: configuration.konghq.com
    kind: [TCPIngress, UDPIngress]
    ready: size(status.loadBalancer.ingress) > 0
  # In a blue-green rollout, Ready is about the pods that are live.
  - group: gateway-operator.konghq.com
    kind: [DataPlane, ControlPlane]
    suspended: status.rollout.reasonOf('RolledOut') == 'AwaitingPromotion'
    ready: >-
      status.isTrue('Ready') && !status.isFalse('Provisioned')
      && status.?readyReplicas.orValue(0) >= status.?replicas.orValue(0)
      && !(status.?rollout.orValue({}).reasonOf('RolledOut')
      in ['Progressing', 'PromotionInProgress', 'PromotionFailed', 'Failed'])
  - group: gateway-operator.konghq.com
    kind: [GatewayConfiguration, WatchNamespaceGrant]
    ready: true
