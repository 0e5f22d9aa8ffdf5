# Calico and the Tigera operator. From the operator's API types, its status manager and its CRDs.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Degraded is true during most installations, while one part waits for another. Early versions
  # have only a state.
  - group: operator.tigera.io
    kind: [Installation, APIServer, TigeraStatus, ApplicationLayer, Authentication,
      IntrusionDetection, LogCollector, LogStorage, ManagementClusterConnection, Manager, Monitor]
    ready: >-
      has(status.conditions)
      ? !status.isTrue('Degraded') && !status.isTrue('Progressing')
      && (status.isTrue('Ready') || status.isTrue('Available'))
      : status.state == 'Ready'
  - group: operator.tigera.io
    kind: ImageSet
    ready: true
  # A pool has the condition only in late versions, and it is false for one that is disabled.
  - group: projectcalico.org
    kind: &kinds [BGPConfiguration, BGPFilter, BGPPeer, ClusterInformation, FelixConfiguration,
      GlobalNetworkPolicy, GlobalNetworkSet, HostEndpoint, IPPool, IPReservation,
      KubeControllersConfiguration, NetworkPolicy, NetworkSet, StagedGlobalNetworkPolicy,
      StagedKubernetesNetworkPolicy, StagedNetworkPolicy, Tier]
    ready: &usable "!status.isFalse('Allocatable') || spec.?disabled.orValue(false)"
  - group: crd.projectcalico.org
    kind: *kinds
    ready: *usable
