# Cilium. From its API types and its operator. Most conditions are optional, and many are good
# when false.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Late versions validate a policy. Early ones report on each node.
  - group: cilium.io
    kind: [CiliumNetworkPolicy, CiliumClusterwideNetworkPolicy]
    failed: status.isFalse('Valid')
    ready: status.?nodes.orValue({}).all(n, !has(status.nodes[n].error))
  # A conflict ends when the other pool or configuration goes.
  - group: cilium.io
    kind: [CiliumLoadBalancerIPPool, CiliumBGPClusterConfig, CiliumBGPPeerConfig]
    ready: >-
      !['cilium.io/PoolConflict', 'io.cilium/conflict', 'cilium.io/ConflictingClusterConfig',
      'cilium.io/NoMatchingNode', 'cilium.io/MissingPeerConfigs', 'cilium.io/MissingAuthSecret']
      .exists(t, status.isTrue(t))
    reason: >-
      status.conditions.filter(c, c.status == 'True')[0].message
  - group: cilium.io
    kind: CiliumL2AnnouncementPolicy
    failed: status.conditions.exists(c, c.type.startsWith('io.cilium/bad-') && c.status == 'True')
    ready: true
  - group: cilium.io
    kind: [CiliumBGPAdvertisement, CiliumBGPNodeConfigOverride, CiliumBGPPeeringPolicy,
      CiliumCIDRGroup, CiliumClusterwideEnvoyConfig, CiliumEgressGatewayPolicy, CiliumEnvoyConfig,
      CiliumIdentity, CiliumLocalRedirectPolicy, CiliumNodeConfig, CiliumPodIPPool]
    ready: true
