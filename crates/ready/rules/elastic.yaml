# Elastic Cloud on Kubernetes. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Yellow health means that some replica shards have no node. The version is the lowest that runs.
  - group: elasticsearch.k8s.elastic.co
    kind: Elasticsearch
    failed: status.phase == 'Invalid'
    suspended: &elasticsearch-suspended >-
      status.isTrue('OrchestrationPaused')
      || metadata.annotations['eck.k8s.elastic.co/managed'] == 'false'
    ready: >-
      status.phase == 'Ready' && status.health == 'green'
      && !['ReconciliationComplete', 'RunningDesiredVersion', 'ElasticsearchIsReachable'].exists(t,
        status.isFalse(t))
      && (!has(status.version) || !has(spec.version) || status.version == spec.version)
      && spec.?nodeSets.orValue([]).all(n, status.?availableNodes.orValue(0) >= n.?count.orValue(0))
    reason: >-
      'its phase is ' + status.phase + ', and its health is ' + status.?health.orValue('unknown')
  # These are green whenever their Deployment is available, which it also is during a rollout.
  - group: kibana.k8s.elastic.co
    kind: Kibana
    suspended: *elasticsearch-suspended
    ready: &kibana-ready >-
      status.health == 'green' && status.?availableNodes.orValue(0) >= spec.?count.orValue(0)
      && status.?availableNodes.orValue(0) >= status.?count.orValue(0)
      && (!has(status.version) || !has(spec.version) || status.version == spec.version)
      && status.all(k, !k.endsWith('ssociationStatus') || !(status[k] in ['Pending', 'Failed']))
    reason: &kibana-reason >-
      'its health is ' + status.health + ', and available nodes: '
      + string(status.?availableNodes.orValue(0))
  - group: apm.k8s.elastic.co
    kind: ApmServer
    suspended: *elasticsearch-suspended
    ready: *kibana-ready
    reason: *kibana-reason
  - group: enterprisesearch.k8s.elastic.co
    kind: EnterpriseSearch
    suspended: *elasticsearch-suspended
    ready: *kibana-ready
    reason: *kibana-reason
  - group: maps.k8s.elastic.co
    kind: ElasticMapsServer
    suspended: *elasticsearch-suspended
    ready: *kibana-ready
    reason: *kibana-reason
  - group: packageregistry.k8s.elastic.co
    kind: PackageRegistry
    suspended: *elasticsearch-suspended
    ready: *kibana-ready
    reason: *kibana-reason
  - group: agent.k8s.elastic.co
    kind: Agent
    suspended: *elasticsearch-suspended
    ready: &agent-ready >-
      status.health == 'green'
      && status.?availableNodes.orValue(0) >= status.?expectedNodes.orValue(0)
      && (!has(status.version) || !has(spec.version) || status.version == spec.version)
    reason: *kibana-reason
  - group: beat.k8s.elastic.co
    kind: Beat
    suspended: *elasticsearch-suspended
    ready: *agent-ready
    reason: *kibana-reason
  - group: logstash.k8s.elastic.co
    kind: Logstash
    suspended: *elasticsearch-suspended
    ready: *agent-ready
    reason: *kibana-reason
  - group: stackconfigpolicy.k8s.elastic.co
    kind: StackConfigPolicy
    failed: status.phase == 'Invalid'
    ready: status.phase == 'Ready' && status.?errors.orValue(0) == 0
    reason: >-
      'its phase is ' + status.phase
  - group: autoops.k8s.elastic.co
    kind: AutoOpsAgentPolicy
    failed: status.phase == 'Invalid'
    ready: status.phase == 'Ready' && status.?errors.orValue(0) == 0
    reason: >-
      'its phase is ' + status.phase
  - group: autoscaling.k8s.elastic.co
    kind: ElasticsearchAutoscaler
    ready: status.isTrue('Active') && status.isTrue('Healthy') && !status.isFalse('Online')
