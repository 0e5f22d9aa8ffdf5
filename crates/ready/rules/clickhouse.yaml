# Altinity's ClickHouse operator. From its API types and controller.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The errors are a history. An aborted reconciliation is not tried again. A switch is text with
  # many spellings.
  - group: clickhouse.altinity.com
    kind: ClickHouseInstallation
    failed: status.status == 'Aborted'
    suspended: &click-house-installation-suspended >-
      spec.suspend == true
      || string(spec.suspend).lowerAscii() in ['1', 'true', 'yes', 'on', 'enable', 'enabled']
    ready: &click-house-installation-ready >-
      status.status == 'Completed'
      && (spec.?taskID.orValue('') == '' || status.taskID == spec.taskID)
    reason: &click-house-installation-reason >-
      status.status + (status.status != 'Completed' && has(status.error) ? ': ' + status.error : '')
  - group: clickhouse-keeper.altinity.com
    kind: ClickHouseKeeperInstallation
    failed: status.status == 'Aborted'
    suspended: *click-house-installation-suspended
    ready: *click-house-installation-ready
    reason: *click-house-installation-reason
  - group: clickhouse.altinity.com
    kind: [ClickHouseInstallationTemplate, ClickHouseOperatorConfiguration]
    ready: true
