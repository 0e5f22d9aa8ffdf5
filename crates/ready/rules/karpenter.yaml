# Karpenter and its provider for AWS. From their CRDs and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # NodeRegistrationHealthy is no part of Ready, and is Unknown until a node has been launched.
  # A NodePool of v1beta1 may have no conditions.
  - group: karpenter.sh
    kind: NodePool
    failed: >-
      status.conditions.exists(c, c.type == 'ValidationSucceeded' && c.status == 'False'
      && (!has(c.observedGeneration) || c.observedGeneration >= metadata.?generation.orValue(0)))
    ready: >-
      !status.isFalse('NodeRegistrationHealthy')
      && (status.isTrue('Ready') || apiVersion.endsWith('/v1beta1') && !has(status.conditions))
  - group: karpenter.sh
    kind: NodeClaim
    ready: status.isTrue('Ready')
  - group: karpenter.sh
    kind: NodeOverlay
    ready: status.isTrue('ValidationSucceeded')
  # Before it had conditions, it only listed what its selectors had found.
  - group: karpenter.k8s.aws
    kind: EC2NodeClass
    ready: >-
      has(status.conditions) ? status.isTrue('Ready')
      : size(status.subnets) > 0 && size(status.securityGroups) > 0 && size(status.amis) > 0
