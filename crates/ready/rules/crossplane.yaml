# Crossplane itself. From its API types and its package manager. Managed and composite resources
# have groups of their own, and go by the conditions Ready and Synced.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # A package is unhealthy while its dependencies are installed and its pod starts.
  # currentIdentifier is the package that the conditions are about.
  - group: pkg.crossplane.io
    kind: [Provider, Configuration, Function]
    suspended: >-
      status.reasonOf('Synced') == 'ReconcilePaused'
      || status.reasonOf('Installed') == 'InactivePackageRevision'
      && spec.revisionActivationPolicy == 'Manual'
    ready: >-
      status.isTrue('Installed') && status.isTrue('Healthy') && (!has(status.currentIdentifier)
      || !has(spec.package) || status.currentIdentifier == spec.package)
  # Version 2 splits Healthy in two. An inactive revision runs nothing.
  - group: pkg.crossplane.io
    kind: [ProviderRevision, ConfigurationRevision, FunctionRevision]
    suspended: &paused status.reasonOf('Synced') == 'ReconcilePaused'
    ready: >-
      status.isTrue('RevisionHealthy')
      ? status.isTrue('RuntimeHealthy') || kind == 'ConfigurationRevision'
      || spec.desiredState == 'Inactive'
      : status.isTrue('Healthy') && !status.isFalse('RevisionHealthy')
      && !status.isFalse('RuntimeHealthy')
  - group: pkg.crossplane.io
    kind: [DeploymentRuntimeConfig, ControllerConfig, ImageConfig]
    ready: true
  - group: pkg.crossplane.io
    kind: Lock
    ready: "!status.isFalse('Resolved')"
  - group: apiextensions.crossplane.io
    kind: CompositeResourceDefinition
    ready: status.isTrue('Established') && (!has(spec.claimNames) || status.isTrue('Offered'))
  - group: apiextensions.crossplane.io
    kind: [Composition, EnvironmentConfig]
    ready: true
  - group: apiextensions.crossplane.io
    kind: CompositionRevision
    ready: "!status.isFalse('ValidPipeline') && !status.isFalse('Synced')"
  - group: apiextensions.crossplane.io
    kind: ManagedResourceDefinition
    ready: status.isTrue('Established') || spec.?state.orValue('Inactive') == 'Inactive'
  - group: apiextensions.crossplane.io
    kind: ManagedResourceActivationPolicy
    ready: status.isTrue('Healthy')
  - group: apiextensions.crossplane.io
    kind: Usage
    suspended: *paused
    ready: &ready status.isTrue('Ready') && !status.isFalse('Synced')
  - group: protection.crossplane.io
    kind: [Usage, ClusterUsage]
    suspended: *paused
    ready: *ready
  - group: ops.crossplane.io
    kind: Operation
    failed: status.reasonOf('Succeeded') == 'PipelineError'
    suspended: *paused
    ready: status.isTrue('Succeeded')
  - group: ops.crossplane.io
    kind: [CronOperation, WatchOperation]
    failed: status.reasonOf('Scheduling') == 'ScheduleInvalid'
    suspended: *paused
    ready: (status.isTrue('Scheduling') || status.isTrue('Watching')) && !status.isFalse('Synced')
