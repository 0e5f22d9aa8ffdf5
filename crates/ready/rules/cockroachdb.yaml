# The CockroachDB operator. From its API types and controller.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The status says nothing of pods. An action is Failed also while it merely waits, and a cluster
  # whose actions never failed stays Starting.
  - group: crdb.cockroachlabs.com
    kind: CrdbCluster
    failed: >-
      status.operatorActions.exists(a,
        a.type == 'VersionCheckerAction' && a.status == 'Failed'
          && a.message.contains('not supported'))
    ready: >-
      status.isTrue('Initialized') && !status.isFalse('CrdbVersionChecked')
      && status.?clusterStatus.orValue('') != 'Failed'
      && status.?operatorActions.orValue([]).all(a, !(a.status in ['Failed', 'Starting']))
      && (!has(spec.cockroachDBVersion)
        || !has(status.version)
        || status.version == spec.cockroachDBVersion)
    reason: >-
      status.operatorActions.filter(a,
        a.status == 'Failed').map(a,
        a.type + ': ' + a.message).join('; ')
