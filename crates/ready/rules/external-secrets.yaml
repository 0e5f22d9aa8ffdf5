# External Secrets Operator. From its API types and controllers, which retry every error.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # syncedResourceVersion starts with the generation that was synced, and stays behind where a
  # secret is synced only once. Ready is also true when there is no Secret to merge into.
  - group: external-secrets.io
    kind: [ExternalSecret, PushSecret]
    ready: >-
      status.isTrue('Ready') && status.reasonOf('Ready') != 'SecretMissing'
      && (!has(status.syncedResourceVersion) || !has(metadata.generation)
      || status.syncedResourceVersion.startsWith(string(metadata.generation) + '-')
      || spec.?refreshPolicy.orValue('') == 'CreatedOnce' || spec.?target.?immutable.orValue(false)
      || spec.?refreshPolicy.orValue('') != 'OnChange'
      && spec.?refreshInterval.orValue('1h').matches('^[0hms]+$'))
  - group: external-secrets.io
    kind: [SecretStore, ClusterSecretStore]
    ready: status.isTrue('Ready')
  - group: external-secrets.io
    kind: [ClusterExternalSecret, ClusterPushSecret]
    ready: status.isTrue('Ready') && size(status.?failedNamespaces.orValue([])) == 0
  - group: generators.external-secrets.io
    kind: [ACRAccessToken, CloudsmithAccessToken, ClusterGenerator, ECRAuthorizationToken, Fake,
      GCRAccessToken, GithubAccessToken, GitlabDeployToken, Grafana, MFA, Password, QuayAccessToken,
      SSHKey, STSSessionToken, UUID, VaultDynamicSecret, Webhook]
    ready: true
