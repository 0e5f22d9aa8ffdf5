# Strimzi. From its CRDs and its cluster, topic and user operators.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Trouble is a true NotReady condition, whose reason names an exception. A spec is also called
  # invalid while something that it refers to is missing, which may pass.
  - group: kafka.strimzi.io
    kind: [Kafka, KafkaBridge, KafkaConnect, KafkaMirrorMaker, KafkaUser]
    failed: >-
      status.conditions.exists(c,
        c.type == 'NotReady' && c.?reason.orValue('') == 'InvalidResourceException'
          && !c.?message.orValue('').matches('(?i)secret|config ?map|pool|not (exist|found)'))
    suspended: status.isTrue('ReconciliationPaused')
    ready: status.isTrue('Ready') && !status.isTrue('NotReady')
  # NotSupported is a change that Kafka cannot make, such as one to fewer partitions.
  - group: kafka.strimzi.io
    kind: KafkaTopic
    failed: status.isFalse('Ready') && status.reasonOf('Ready') == 'NotSupported'
    suspended: status.isTrue('ReconciliationPaused')
    ready: >-
      (status.isTrue('Ready') || status.isTrue('Unmanaged')) && !status.isTrue('NotReady')
      && !has(status.replicasChange)
  # A failed connector or task starts again only with autoRestart.
  - group: kafka.strimzi.io
    kind: KafkaConnector
    failed: >-
      !(has(spec.autoRestart) && spec.autoRestart.?enabled.orValue(true))
      && (status.connectorStatus.connector.state == 'FAILED'
        || status.connectorStatus.tasks.exists(t, t.state == 'FAILED'))
    suspended: >-
      status.isTrue('ReconciliationPaused')
      || spec.?state.orValue('') == 'paused'
      || spec.?pause.orValue(false)
    ready: >-
      status.isTrue('Ready') && !status.isTrue('NotReady')
      && (!has(status.connectorStatus)
        || status.connectorStatus.connector.state == spec.?state.orValue('running').upperAscii()
          && status.connectorStatus.?tasks.orValue([]).all(t, t.state == 'RUNNING'))
  - group: kafka.strimzi.io
    kind: KafkaMirrorMaker2
    suspended: status.isTrue('ReconciliationPaused')
    ready: >-
      status.isTrue('Ready') && !status.isTrue('NotReady')
      && status.?connectors.orValue([]).all(c,
        ([c.connector] + c.?tasks.orValue([])).all(t, t.state in ['RUNNING', 'PAUSED', 'STOPPED']))
  # Its state is the type of a condition. A template is never run.
  - group: kafka.strimzi.io
    kind: KafkaRebalance
    suspended: >-
      status.isTrue('ReconciliationPaused')
      || status.isTrue('Stopped')
      || status.isTrue('ProposalReady')
        && metadata.?annotations[?'strimzi.io/rebalance-auto-approval'].orValue('') != 'true'
        && metadata.?annotations[?'strimzi.io/rebalance'].orValue('') != 'approve'
    ready: >-
      status.isTrue('Ready')
      || metadata.?annotations[?'strimzi.io/rebalance-template'].orValue('') == 'true'
  # A pool says only that its nodes have their IDs. Its Kafka says whether they run.
  - group: kafka.strimzi.io
    kind: KafkaNodePool
    ready: >-
      has(status.observedGeneration) && !status.isTrue('NotReady')
      && status.?replicas.orValue(0) == spec.replicas
  - group: core.strimzi.io
    kind: StrimziPodSet
    ready: >-
      !status.isTrue('Error') && status.pods == size(spec.pods)
      && status.?readyPods.orValue(0) == status.pods
      && status.?currentPods.orValue(0) == status.pods
