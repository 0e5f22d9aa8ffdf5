# The CSI external snapshotter. From its CRDs.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The controller tries again after an error, and clears it on success.
  - group: snapshot.storage.k8s.io
    kind: [VolumeSnapshot, VolumeSnapshotContent]
    ready: status.readyToUse && !has(status.error)
    reason: status.error.message
  - group: snapshot.storage.k8s.io
    kind: VolumeSnapshotClass
    ready: true
  - group: groupsnapshot.storage.k8s.io
    kind: [VolumeGroupSnapshot, VolumeGroupSnapshotContent]
    ready: status.readyToUse && !has(status.error)
    reason: status.error.message
  - group: groupsnapshot.storage.k8s.io
    kind: VolumeGroupSnapshotClass
    ready: true
