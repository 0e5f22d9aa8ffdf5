# The MariaDB operator. From its API types and the code that sets its conditions.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Ready is true while an update is pending, and two of the strategies leave that update to a
  # person.
  - group: k8s.mariadb.com
    kind: [MariaDB, MaxScale]
    suspended: >-
      spec.?suspend.orValue(false)
      || status.reasonOf('Ready') == 'Cordoned'
      || status.reasonOf('Ready') == 'PendingUpdate'
        && spec.updateStrategy.type in ['OnDelete', 'Never']
    ready: >-
      status.isTrue('Ready') && status.reasonOf('Ready') != 'PendingUpdate'
      && !['Updated', 'GaleraReady', 'PrimarySwitched', 'StorageResized',
        'BackupRestored'].exists(t,
        status.isFalse(t))
      && (!has(status.replicas) || status.replicas == spec.?replicas.orValue(status.replicas))
  - group: k8s.mariadb.com
    kind: [Database, Connection, ExternalMariaDB, Grant, User]
    ready: status.isTrue('Ready')
  # Complete is true for a failed job too. One with a schedule need not have run, and only the
  # message tells a failed run from one that is yet to come.
  - group: k8s.mariadb.com
    kind: [Backup, PhysicalBackup, Restore, SqlJob]
    failed: >-
      !has(spec.schedule) && status.reasonOf('Complete') == 'JobFailed'
    suspended: >-
      !has(spec.schedule) && status.reasonOf('Complete') == 'JobSuspended'
    ready: >-
      has(spec.schedule)
      ? spec.schedule.?suspend.orValue(false)
        || status.conditions.exists(c,
          c.type == 'Complete' && !c.?reason.orValue('').endsWith('Failed')
            && c.?message.orValue('') != 'Failed')
      : status.isTrue('Complete')
