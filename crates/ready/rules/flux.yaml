# Flux. From the API types and reconcilers of its controllers. All that is not Stalled is retried.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: source.toolkit.fluxcd.io
    kind: [GitRepository, OCIRepository, Bucket, HelmChart, ExternalArtifact]
    failed: &stalled status.isTrue('Stalled')
    suspended: &suspend spec.suspend
    ready: &ready >-
      status.isTrue('Ready') && !status.isTrue('Reconciling') && !status.isTrue('FetchFailed')
      && !status.isTrue('ArtifactOutdated')
  # One of the type oci is only data, and its status stays empty.
  - group: source.toolkit.fluxcd.io
    kind: HelmRepository
    failed: *stalled
    suspended: *suspend
    ready: >-
      (status.isTrue('Ready')
      || spec.?type.orValue('') == 'oci' && size(status.?conditions.orValue([])) == 0)
      && !status.isTrue('Reconciling') && !status.isTrue('FetchFailed')
  - group: kustomize.toolkit.fluxcd.io
    kind: Kustomization
    failed: *stalled
    suspended: *suspend
    ready: >-
      status.isTrue('Ready') && !status.isTrue('Reconciling') && !status.isFalse('Healthy')
  # The controller of v2beta1 says only in a message that it has given up.
  - group: helm.toolkit.fluxcd.io
    kind: HelmRelease
    failed: >-
      status.isTrue('Stalled') || status.conditions.exists(c, c.type == 'Ready'
      && c.status == 'False' && c.?message.orValue('').endsWith('retries exhausted'))
    suspended: *suspend
    ready: >-
      status.isTrue('Ready') && !status.isTrue('Reconciling') && !status.isFalse('Released')
  - group: image.toolkit.fluxcd.io
    kind: [ImageRepository, ImagePolicy, ImageUpdateAutomation]
    failed: *stalled
    suspended: *suspend
    ready: *ready
  - group: notification.toolkit.fluxcd.io
    kind: Receiver
    failed: *stalled
    suspended: *suspend
    ready: *ready
  # From v1beta3 on, these have no status.
  - group: notification.toolkit.fluxcd.io
    kind: [Alert, Provider]
    suspended: *suspend
    ready: "!apiVersion.matches('/v1beta[12]$') || status.isTrue('Ready')"
