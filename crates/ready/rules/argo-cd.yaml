# Argo CD. From its API types.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # There is no observedGeneration: comparedTo tells which sources the status is about. Its
  # conditions have no status, and are there only while they hold. A degraded application often
  # recovers, but a sync of the current revision that has ended in failure is not tried again.
  # Without automated sync, a difference waits for a person.
  - group: argoproj.io
    kind: Application
    failed: >-
      !has(self.operation) && status.operationState.phase in ['Failed', 'Error']
      && !('argocd.argoproj.io/refresh' in metadata.?annotations.orValue({}))
      && status.operationState.syncResult.?revision.orValue('') == status.sync.?revision.orValue('')
      && status.operationState.syncResult.?revisions.orValue([])
      == status.sync.?revisions.orValue([])
      && status.operationState.syncResult.?sources.orValue([]) == spec.?sources.orValue([])
      && (has(spec.sources) || status.operationState.syncResult.source == spec.source)
    suspended: >-
      metadata.?annotations.orValue({})[?'argocd.argoproj.io/skip-reconcile'].orValue('') == 'true'
      || !has(self.operation) && (status.?health.?status.orValue('') == 'Suspended'
      || status.sync.status == 'OutOfSync' && !(spec.?syncPolicy.?automated.hasValue()
      && spec.syncPolicy.automated.?enabled.orValue(true)))
    ready: >-
      status.health.status == 'Healthy' && status.sync.status == 'Synced' && !has(self.operation)
      && !(status.?operationState.?phase.orValue('') in ['Running', 'Terminating'])
      && !('argocd.argoproj.io/refresh' in metadata.?annotations.orValue({}))
      && !status.?conditions.orValue([]).exists(c, c.type.endsWith('Error'))
      && (!has(status.sync.comparedTo) || has(spec.sourceHydrator)
      || ['repoURL', 'path', 'chart', 'targetRevision'].all(f, has(spec.sources)
      ? spec.sources.map(s, s[?f].orValue(''))
      == status.sync.comparedTo.sources.map(s, s[?f].orValue(''))
      : spec.source[?f].orValue('') == status.sync.comparedTo.source[?f].orValue('')))
    reason: >-
      status.?conditions.orValue([]).exists(c, c.type.endsWith('Error'))
      ? status.conditions.filter(c, c.type.endsWith('Error'))[0].message
      : 'it is ' + status.sync.status + ' and ' + status.health.status
      + (status.?operationState.?phase.orValue('Succeeded') == 'Succeeded' ? ''
      : '; its last sync: ' + status.operationState.?message.orValue(status.operationState.phase))
  # Its errors come from generators and from the API server, and are retried.
  - group: argoproj.io
    kind: ApplicationSet
    ready: >-
      status.isTrue('ResourcesUpToDate') && !status.isTrue('ErrorOccurred')
      && !status.isFalse('ParametersGenerated') && !status.isTrue('RolloutProgressing')
  - group: argoproj.io
    kind: AppProject
    ready: true
