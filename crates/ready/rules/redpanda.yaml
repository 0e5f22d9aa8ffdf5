# The Redpanda operator. From its API types and its table of statuses.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Ready says only that some broker serves. Older operators write few of the other conditions, and
  # a cluster needs no licence.
  - group: cluster.redpanda.com
    kind: [Redpanda, StretchCluster]
    failed: status.reasonOf('ConfigurationApplied') == 'TerminalError'
    suspended: metadata.annotations['cluster.redpanda.com/managed'] == 'false'
    ready: >-
      status.isTrue('Ready')
      && status.conditions.all(c,
        c.status == 'True'
          || !(c.type
            in ['Healthy', 'ResourcesSynced', 'ConfigurationApplied', 'SpecSynced', 'Quiesced',
              'Stable']))
      && status.?nodePools.orValue([]).all(p,
        p.?outOfDateReplicas.orValue(0) == 0
          && p.?readyReplicas.orValue(0) == p.?desiredReplicas.orValue(0))
  - group: cluster.redpanda.com
    kind: [NodePool, RedpandaBrokerPool]
    ready: >-
      status.isTrue('Stable') && status.?outOfDateReplicas.orValue(0) == 0
      && status.?readyReplicas.orValue(0) == status.?desiredReplicas.orValue(0)
  - group: cluster.redpanda.com
    kind: Topic
    ready: status.isTrue('Ready')
  - group: cluster.redpanda.com
    kind: [User, Group, RedpandaRole, Schema, ShadowLink]
    ready: status.isTrue('Synced') && status.reasonOf('Synced') != 'PartiallySynced'
  - group: cluster.redpanda.com
    kind: Console
    ready: >-
      status.availableReplicas > 0 && status.availableReplicas == status.replicas
      && status.updatedReplicas == status.replicas
  - group: redpanda.vectorized.io
    kind: Cluster
    ready: >-
      has(status.replicas) && status.?readyReplicas.orValue(0) == status.replicas
      && status.replicas >= spec.?replicas.orValue(0) && !status.?restarting.orValue(false)
      && !status.?upgrading.orValue(false) && !has(status.decommissioningNode)
      && !status.isFalse('ClusterConfigured') && !status.isFalse('OperatorQuiescent')
