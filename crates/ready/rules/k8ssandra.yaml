# K8ssandra and its cass-operator. From their API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Ready stays true through most operations. RequiresUpdate is a change that waits for an
  # annotation to allow it.
  - group: cassandra.datastax.com
    kind: CassandraDatacenter
    failed: status.isFalse('Valid')
    suspended: status.isTrue('RequiresUpdate')
    ready: >-
      spec.?stopped.orValue(false)
      ? status.isTrue('Stopped') && !status.isTrue('Ready')
      : status.cassandraOperatorProgress == 'Ready' && status.isTrue('Ready')
        && !status.isFalse('Healthy')
        && !['Stopped', 'Resuming', 'Updating', 'RollingRestart', 'ScalingUp', 'ScalingDown',
          'ReplacingNodes', 'ResizingVolumes', 'Decommission'].exists(t,
          status.isTrue(t))
  # The error is the word None when there is none.
  - group: k8ssandra.io
    kind: K8ssandraCluster
    suspended: status.isTrue('RequiresUpdate')
    ready: >-
      status.?error.orValue('') in ['', 'None'] && size(status.datacenters) > 0
      && (!has(spec.cassandra)
        || spec.cassandra.?datacenters.orValue([]).all(d,
          d.metadata.name in status.datacenters
            && status.datacenters[d.metadata.name].cassandra.isTrue(d.?stopped.orValue(false)
              ? 'Stopped'
              : 'Ready')))
      && status.datacenters.map(k,
        status.datacenters[k]).all(d,
        d.?decommissionProgress.orValue('') == ''
          && (d.cassandra.isTrue('Stopped')
            || d.cassandra.cassandraOperatorProgress == 'Ready' && d.cassandra.isTrue('Ready')
              && !d.cassandra.isFalse('Healthy') && !d.cassandra.isFalse('Valid')
              && ['stargate', 'reaper'].all(k, !(k in d) || d[k].progress == 'Running')))
    reason: >-
      status.error == 'None' ? '' : status.error
  # Complete is true for a task that has failed too.
  - group: control.k8ssandra.io
    kind: [CassandraTask, K8ssandraTask]
    failed: status.isTrue('Failed') || status.isTrue('Invalid')
    ready: status.isTrue('Complete') && status.?failed.orValue(0) == 0
  - group: medusa.k8ssandra.io
    kind: [MedusaBackupJob, MedusaRestoreJob, MedusaTask]
    failed: has(status.finishTime) && size(status.failed) > 0
    ready: has(status.finishTime) && status.?message.orValue('') == ''
    reason: status.message
  - group: reaper.k8ssandra.io
    kind: Reaper
    ready: status.progress == 'Running' && !status.isFalse('Ready')
    reason: status.progress
  - group: stargate.k8ssandra.io
    kind: Stargate
    ready: status.progress == 'Running' && !status.isFalse('Ready')
    reason: status.progress
