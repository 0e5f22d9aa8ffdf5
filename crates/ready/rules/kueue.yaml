# Kueue. From its API types.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: kueue.x-k8s.io
    kind: [ClusterQueue, AdmissionCheck, LocalQueue, MultiKueueCluster]
    suspended: spec.stopPolicy in ['Hold', 'HoldAndDrain']
    ready: status.isTrue('Active')
  # A workload asks to be admitted, so it need not have finished.
  - group: kueue.x-k8s.io
    kind: Workload
    failed: >-
      status.isTrue('Finished')
      && status.reasonOf('Finished') in ['Failed', 'OutOfSync', 'OwnerNotFound']
    suspended: >-
      !spec.active && !status.isTrue('Finished')
    ready: >-
      status.isTrue('Finished')
      ? status.reasonOf('Finished') == 'Succeeded'
      : status.isTrue('Admitted') && !status.isTrue('Evicted') && !status.isFalse('PodsReady')
  - group: kueue.x-k8s.io
    kind:
      - ResourceFlavor
      - Cohort
      - MultiKueueConfig
      - ProvisioningRequestConfig
      - Topology
      - WorkloadPriorityClass
    ready: true
