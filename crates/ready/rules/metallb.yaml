# MetalLB. From its CRDs. Only ConfigurationState says whether the configuration is sound.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: metallb.io
    kind: [IPAddressPool, AddressPool, L2Advertisement, BGPAdvertisement, BGPPeer, BFDProfile,
      Community]
    ready: true
  - group: metallb.io
    kind: ConfigurationState
    ready: status.result == 'Valid'
    reason: status.errorSummary
