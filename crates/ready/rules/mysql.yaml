# Oracle's MySQL operator. From its CRDs and controller.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # ONLINE speaks only of the members that have joined so far.
  - group: mysql.oracle.com
    kind: InnoDBCluster
    failed: status.cluster.status == 'INVALID'
    ready: >-
      status.cluster.status == 'ONLINE'
      && status.cluster.onlineInstances >= spec.?instances.orValue(1)
    reason: >-
      status.cluster.status + ' (online instances: '
      + string(status.cluster.?onlineInstances.orValue(0)) + ')'
  - group: mysql.oracle.com
    kind: MySQLBackup
    failed: status.status == 'Error'
    ready: status.status == 'Completed'
    reason: >-
      status.status + (has(status.message) ? ': ' + status.message : '')
