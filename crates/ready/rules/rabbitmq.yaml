# RabbitMQ's cluster and messaging topology operators. From their API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # NoWarnings is only advice. A cluster that is scaled to zero is neither available nor has ready
  # replicas.
  - group: rabbitmq.com
    kind: RabbitmqCluster
    suspended: metadata.labels['rabbitmq.com/pauseReconciliation'] == 'true'
    ready: >-
      status.isTrue('ReconcileSuccess')
      && (spec.?replicas.orValue(1) == 0
        ? status.reasonOf('AllReplicasReady') == 'ScaledToZero' || status.isTrue('AllReplicasReady')
        : status.isTrue('AllReplicasReady') && status.isTrue('ClusterAvailable'))
  - group: rabbitmq.com
    kind:
      - Queue
      - Binding
      - Exchange
      - Federation
      - OperatorPolicy
      - Permission
      - Policy
      - SchemaReplication
      - Shovel
      - SuperStream
      - TopicPermission
      - User
      - Vhost
    ready: status.isTrue('Ready')
