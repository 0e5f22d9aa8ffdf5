# The MinIO operator. From its API types and controller.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: minio.min.io
    kind: Tenant
    failed: >-
      status.currentState
      in ['Statefulset not controlled by operator',
        'Another MinIO Tenant already exists in the namespace', 'Pool Decommissioning Not Allowed']
    ready: >-
      status.currentState == 'Initialized' && status.healthStatus == 'green'
      && status.?drivesOffline.orValue(0) == 0
    reason: status.currentState + ', and its health is ' + status.?healthStatus.orValue('unknown')
  - group: sts.min.io
    kind: PolicyBinding
    ready: true
