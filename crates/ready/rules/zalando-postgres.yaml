# Zalando's Postgres operator. From its API types and controller.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The kind is spelt in lower case. The operator's repair scan tries again after CreateFailed,
  # UpdateFailed and SyncFailed.
  - group: acid.zalan.do
    kind: postgresql
    failed: status.PostgresClusterStatus == 'Invalid'
    ready: status.PostgresClusterStatus == 'Running'
    reason: status.PostgresClusterStatus
  - group: acid.zalan.do
    kind: [OperatorConfiguration, PostgresTeam]
    ready: true
