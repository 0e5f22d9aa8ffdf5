# PGO, the Postgres operator of Crunchy Data. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # There is no Ready condition. An instance set with no name gets a number for one. A standby
  # cannot take the first backup.
  - group: postgres-operator.crunchydata.com
    kind: PostgresCluster
    suspended: status.reasonOf('Progressing') == 'Paused' || spec.?paused.orValue(false)
    ready: >-
      spec.?shutdown.orValue(false)
      ? has(status.observedGeneration)
        && status.?instances.orValue([]).all(s, s.?replicas.orValue(0) == 0)
      : size(status.instances) > 0
        && status.instances.all(s,
          s.?readyReplicas.orValue(0) == s.?replicas.orValue(0)
            && s.?updatedReplicas.orValue(0) == s.?replicas.orValue(0))
        && spec.?instances.orValue([]).all(i,
          status.instances.exists(s,
            i.?name.orValue('') in ['', s.name]
              && s.?replicas.orValue(0) == i.?replicas.orValue(1)))
        && (!has(spec.proxy)
          || !has(spec.proxy.pgBouncer)
          || status.proxy.pgBouncer.?readyReplicas.orValue(0)
            >= spec.proxy.pgBouncer.?replicas.orValue(1))
        && !['Progressing', 'PostgresDataInitialized', 'PGBackRestRepoHostReady',
          'ProxyAvailable'].exists(t,
          status.isFalse(t))
        && !['PGBackRestoreProgressing', 'PersistentVolumeResizing',
          'PersistentVolumeResizeError'].exists(t,
          status.isTrue(t))
        && (has(spec.standby) && spec.standby.?enabled.orValue(true)
          || !status.isFalse('PGBackRestReplicaRepoReady')
            && !status.isFalse('PGBackRestReplicaCreate'))
  - group: postgres-operator.crunchydata.com
    kind: PGUpgrade
    failed: status.reasonOf('Succeeded') == 'PGUpgradeFailed'
    ready: status.isTrue('Succeeded')
  # Its status says nothing of its pod.
  - group: postgres-operator.crunchydata.com
    kind: PGAdmin
    ready: has(status.observedGeneration)
