# Opstree's Redis operator. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Failed means that some nodes are unhealthy, and the operator then repairs them.
  - group: redis.redis.opstreelabs.in
    kind: RedisCluster
    suspended: metadata.annotations['rediscluster.opstreelabs.in/skip-reconcile'] == 'true'
    ready: >-
      status.state == 'Ready'
      && status.?readyLeaderReplicas.orValue(0)
        >= spec.?redisLeader.?replicas.orValue(spec.?clusterSize.orValue(0))
      && status.?readyFollowerReplicas.orValue(0)
        >= spec.?redisFollower.?replicas.orValue(spec.?clusterSize.orValue(0))
    reason: status.reason
  - group: redis.redis.opstreelabs.in
    kind: RedisReplication
    ready: status.masterNode != ''
  # These never get a status, so only their StatefulSets say whether they run.
  - group: redis.redis.opstreelabs.in
    kind: [Redis, RedisSentinel]
    ready: true
