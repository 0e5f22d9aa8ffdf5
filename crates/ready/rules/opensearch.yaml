# The OpenSearch operator, under its present and its former group. From its API types and
# reconcilers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The phase is RUNNING from the first reconciliation on. Scaling, restarts and upgrades show as
  # components, and older operators report no health.
  - group: opensearch.org
    kind: OpenSearchCluster
    ready: &open-search-cluster-ready >-
      status.phase == 'RUNNING' && status.initialized && status.?health.orValue('green') == 'green'
      && (!has(status.version) || status.version == spec.?general.?version.orValue(status.version))
      && status.?componentsStatus.orValue([]).all(c,
        c.?status.orValue('') in ['', 'Finished', 'Upgraded', 'Ready'])
      && (!has(status.availableNodes)
        || spec.?nodePools.orValue([]).all(p, status.availableNodes >= p.?replicas.orValue(0)))
    reason: &open-search-cluster-reason >-
      'its phase is ' + status.phase + ', and its health is ' + status.?health.orValue('unknown')
  - group: opensearch.opster.io
    kind: OpenSearchCluster
    ready: *open-search-cluster-ready
    reason: *open-search-cluster-reason
  # ERROR is retried. IGNORED means that OpenSearch had one of that name before, so the spec is
  # never applied.
  - group: opensearch.org
    kind:
      - OpensearchRole
      - OpensearchActionGroup
      - OpensearchComponentTemplate
      - OpensearchIndexTemplate
      - OpenSearchISMPolicy
      - OpensearchSnapshotPolicy
      - OpensearchTenant
      - OpensearchUser
      - OpensearchUserRoleBinding
    failed: status.state == 'IGNORED'
    ready: status.state == 'CREATED'
    reason: >-
      status.state + (has(status.reason) ? ': ' + status.reason : '')
  - group: opensearch.opster.io
    kind:
      - OpensearchRole
      - OpensearchActionGroup
      - OpensearchComponentTemplate
      - OpensearchIndexTemplate
      - OpenSearchISMPolicy
      - OpensearchSnapshotPolicy
      - OpensearchTenant
      - OpensearchUser
      - OpensearchUserRoleBinding
    failed: status.state == 'IGNORED'
    ready: status.state == 'CREATED'
    reason: >-
      status.state + (has(status.reason) ? ': ' + status.reason : '')
