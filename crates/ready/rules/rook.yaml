# Rook's Ceph operator, and the bucket claims that it serves. From their API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The phase says nothing of how Ceph fares, and can be Ready while Progressing is still true.
  # Every failure is tried again.
  - group: ceph.rook.io
    kind: CephCluster
    ready: >-
      status.?phase.orValue(status.?state.orValue('')) in ['Ready', 'Connected', 'Created']
      && !status.isTrue('Progressing')
      && (has(status.ceph)
        ? status.ceph.health == 'HEALTH_OK'
        : spec.healthCheck.daemonHealth.status.disabled)
    reason: >-
      status.?message.orValue(status.phase)
      + (has(status.ceph) ? ' (' + status.ceph.health + ')' : '')
  - group: ceph.rook.io
    kind:
      - CephBlockPool
      - CephBlockPoolRadosNamespace
      - CephBucketNotification
      - CephBucketTopic
      - CephClient
      - CephFilesystem
      - CephFilesystemMirror
      - CephFilesystemSubVolumeGroup
      - CephNFS
      - CephNVMeOFGateway
      - CephObjectRealm
      - CephObjectStore
      - CephObjectStoreAccount
      - CephObjectStoreUser
      - CephObjectZone
      - CephObjectZoneGroup
      - CephRBDMirror
    ready: status.phase in ['Ready', 'Connected']
    reason: >-
      status.phase + (has(status.message) ? ': ' + status.message : '')
  - group: ceph.rook.io
    kind: CephCOSIDriver
    ready: true
  - group: objectbucket.io
    kind: [ObjectBucketClaim, ObjectBucket]
    failed: status.phase == 'Failed'
    ready: status.phase == 'Bound'
    reason: "has(status.message) ? status.message : status.phase"
