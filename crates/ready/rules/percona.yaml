# Percona's operators for XtraDB Cluster, MongoDB and PostgreSQL. From their API types and
# controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The conditions are a history of states, and old ones stay true. The state error follows any
  # failed reconciliation, which is tried again. A pause hibernates the cluster.
  - group: pxc.percona.com
    kind: PerconaXtraDBCluster
    suspended: spec.pause && status.state == 'paused'
    ready: >-
      status.state == 'ready' && !spec.?pause.orValue(false)
      && ['pxc', 'haproxy', 'proxysql'].all(k,
        !(k in status) || status[k].?ready.orValue(0) >= status[k].?size.orValue(0))
    reason: >-
      'its state is ' + status.state + (has(status.message) ? ': ' + status.message.join('; ') : '')
  - group: pxc.percona.com
    kind: [PerconaXtraDBClusterBackup, PerconaXtraDBClusterRestore]
    failed: status.state == 'Failed'
    ready: status.state == 'Succeeded'
    reason: >-
      status.state
      + (has(status.error)
        ? ': ' + status.error
        : has(status.comments)
        ? ': ' + status.comments
        : '')
  - group: psmdb.percona.com
    kind: PerconaServerMongoDB
    suspended: spec.pause && status.state == 'paused'
    ready: >-
      status.state == 'ready' && !spec.?pause.orValue(false) && !status.isTrue('pendingSmartUpdate')
      && status.?ready.orValue(0) >= status.?size.orValue(0)
    reason: >-
      'its state is ' + status.state + (has(status.message) ? ': ' + status.message : '')
  - group: psmdb.percona.com
    kind: [PerconaServerMongoDBBackup, PerconaServerMongoDBRestore]
    failed: status.state in ['error', 'rejected']
    ready: status.state == 'ready'
    reason: >-
      status.state + (has(status.error) ? ': ' + status.error : '')
  - group: pgv2.percona.com
    kind: PerconaPGCluster
    suspended: spec.?unmanaged.orValue(false) || spec.pause && status.state == 'paused'
    ready: >-
      status.state == 'ready' && !spec.?pause.orValue(false)
      && ['postgres', 'pgbouncer'].all(k,
        !(k in status) || status[k].?ready.orValue(0) >= status[k].?size.orValue(0))
    reason: >-
      'its state is ' + status.state
  - group: pgv2.percona.com
    kind: [PerconaPGBackup, PerconaPGRestore]
    failed: status.state == 'Failed'
    ready: status.state == 'Succeeded'
    reason: >-
      status.state + (has(status.error) ? ': ' + status.error : '')
