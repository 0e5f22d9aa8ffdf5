# The AWS Load Balancer Controller. From its CRDs and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The generation is recorded after a successful reconciliation. Older controllers write nothing
  # else.
  - group: elbv2.k8s.aws
    kind: TargetGroupBinding
    ready: has(status.observedGeneration) && !status.isFalse('Ready')
  - group: elbv2.k8s.aws
    kind: [IngressClassParams, ALBTargetControlConfig]
    ready: true
  - group: gateway.k8s.aws
    kind: [LoadBalancerConfiguration, TargetGroupConfiguration]
    ready: true
  - group: gateway.k8s.aws
    kind: ListenerRuleConfiguration
    ready: status.?accepted.orValue(true)
    reason: status.message
  - group: aga.k8s.aws
    kind: GlobalAccelerator
    ready: status.isTrue('Ready') && status.?status.orValue('DEPLOYED') == 'DEPLOYED'
