# Chaos Mesh. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # An experiment is ready while its fault is in every target, and again when its time is up and all
  # have recovered.
  - group: chaos-mesh.org
    kind:
      - PodChaos
      - AWSChaos
      - AzureChaos
      - BlockChaos
      - DNSChaos
      - GCPChaos
      - HTTPChaos
      - IOChaos
      - JVMChaos
      - KernelChaos
      - NetworkChaos
      - PhysicalMachineChaos
      - StressChaos
      - TimeChaos
    suspended: status.isTrue('Paused')
    ready: >-
      status.isTrue('Selected')
      && status.isTrue(status.experiment.desiredPhase == 'Run' ? 'AllInjected' : 'AllRecovered')
  - group: chaos-mesh.org
    kind: Workflow
    ready: status.isTrue('Accomplished')
  - group: chaos-mesh.org
    kind: StatusCheck
    failed: status.isTrue('FailureThresholdExceed')
    ready: status.isTrue('Completed')
  - group: chaos-mesh.org
    kind: [Schedule, PhysicalMachine]
    ready: true
