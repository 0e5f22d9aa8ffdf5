# Operator Lifecycle Manager. From its API types and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Manual approval with a starting version pins that version, so a later one that awaits approval
  # does not hold it up. Resolution fails until the catalog is served. The ClusterServiceVersion
  # says whether the operator runs.
  - group: operators.coreos.com
    kind: Subscription
    failed: status.isTrue('InstallPlanFailed')
    suspended: >-
      status.isTrue('InstallPlanPending')
      && status.reasonOf('InstallPlanPending') == 'RequiresApproval'
      && !(has(spec.startingCSV) && status.?installedCSV.orValue('') == spec.startingCSV)
    ready: >-
      status.installedCSV != ''
      && !['CatalogSourcesUnhealthy', 'InstallPlanMissing', 'ResolutionFailed', 'BundleUnpacking',
        'BundleUnpackFailed'].exists(t,
        status.isTrue(t))
      && (status.isTrue('InstallPlanPending')
        ? status.reasonOf('InstallPlanPending') == 'RequiresApproval'
        : status.state == 'AtLatestKnown' && status.installedCSV == status.currentCSV)
  # Its conditions are a history of phases. For most reasons it leaves Failed by itself.
  - group: operators.coreos.com
    kind: ClusterServiceVersion
    failed: >-
      status.phase == 'Failed'
      && status.reason
        in ['InstallComponentFailedNoRetry', 'InvalidInstallStrategy', 'InvalidInstallModes',
          'InvalidWebhookDescription', 'UnsupportedOperatorGroup']
    ready: status.phase == 'Succeeded'
    reason: >-
      status.phase + (has(status.message) ? ': ' + status.message : '')
  - group: operators.coreos.com
    kind: InstallPlan
    failed: status.phase == 'Failed'
    suspended: status.phase == 'RequiresApproval' && !spec.?approved.orValue(false)
    ready: status.phase == 'Complete'
    reason: >-
      status.phase + (has(status.message) ? ': ' + status.message : '')
  - group: operators.coreos.com
    kind: CatalogSource
    failed: status.reason == 'SpecInvalidError'
    ready: status.connectionState.lastObservedState == 'READY'
    reason: >-
      has(status.message)
      ? status.message
      : 'its connection is ' + status.connectionState.lastObservedState
  # It has conditions only for trouble.
  - group: operators.coreos.com
    kind: OperatorGroup
    ready: >-
      (has(status.lastUpdated) || has(status.namespaces))
      && !status.?conditions.orValue([]).exists(c, c.status == 'True')
