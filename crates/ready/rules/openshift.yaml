# OpenShift. From its API types.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Each router that serves the route admits or refuses it.
  - group: route.openshift.io
    kind: Route
    failed: >-
      size(status.ingress) > 0
      && status.ingress.all(i,
        i.isFalse('Admitted')
          && i.reasonOf('Admitted')
            in ['HostAlreadyClaimed', 'ExtendedValidationFailed', 'RouteNotAdmitted'])
    ready: size(status.ingress) > 0 && status.ingress.all(i, i.isTrue('Admitted'))
    reason: >-
      status.ingress.map(i,
        i.routerName
          + (i.isTrue('Admitted')
            ? ' has admitted it'
            : ' has not admitted it: ' + i.reasonOf('Admitted'))).join('; ')
  # After a failed rollout the old pods serve again, so the counts alone do not tell. A test
  # deployment is scaled to zero at its end.
  - group: apps.openshift.io
    kind: DeploymentConfig
    failed: >-
      status.isFalse('Progressing')
      && status.reasonOf('Progressing') in ['ProgressDeadlineExceeded', 'RolloutCancelled']
    suspended: spec.paused && status.?updatedReplicas.orValue(0) < spec.?replicas.orValue(1)
    ready: >-
      has(status.observedGeneration) && !status.isTrue('ReplicaFailure')
      && status.reasonOf('Progressing')
        in ['', 'NewReplicationControllerAvailable', 'DeploymentConfigPaused',
          'DeploymentConfigResumed']
      && (spec.?test.orValue(false)
        ? status.isTrue('Progressing')
        : ['replicas', 'updatedReplicas', 'availableReplicas'].all(k,
          status[?k].orValue(0) == spec.?replicas.orValue(1)))
  # Each tag that names an outside image must have been imported at its own generation. A tag has
  # conditions only when its import has failed.
  - group: image.openshift.io
    kind: ImageStream
    ready: >-
      !status.?tags.orValue([]).exists(t, t.isFalse('ImportSuccess'))
      && spec.?tags.orValue([]).all(s,
        s.?from.?kind.orValue('') != 'DockerImage'
          || status.tags.exists(t,
            t.tag == s.name && type(t.items) == list
              && t.items.exists(i,
                s.?reference.orValue(false)
                  || i.?generation.orValue(0) >= s.?generation.orValue(0))))
    reason: >-
      status.tags.filter(t,
        t.isFalse('ImportSuccess')).map(t,
        'tag ' + t.tag + ' is not imported: ' + t.reasonOf('ImportSuccess')).join('; ')
  - group: build.openshift.io
    kind: Build
    failed: status.phase in ['Failed', 'Error', 'Cancelled']
    ready: status.phase == 'Complete'
    reason: >-
      status.phase + (has(status.message) ? ': ' + status.message : '')
  - group: build.openshift.io
    kind: BuildConfig
    ready: true
  - group: machineconfiguration.openshift.io
    kind: MachineConfigPool
    suspended: spec.paused && !status.isTrue('Updated')
    ready: >-
      status.isTrue('Updated') && !status.isTrue('Updating')
      && !status.conditions.exists(c, c.type.endsWith('Degraded') && c.status == 'True')
      && ['updatedMachineCount', 'readyMachineCount'].all(k,
        status[?k].orValue(0) == status.?machineCount.orValue(0))
      && (!has(spec.configuration)
        || spec.configuration.?name.orValue('') == status.?configuration.?name.orValue(''))
  - group: machineconfiguration.openshift.io
    kind: MachineConfig
    ready: true
  - group: operator.openshift.io
    kind: IngressController
    ready: >-
      status.isTrue('Available') && !status.isTrue('Progressing') && !status.isTrue('Degraded')
      && !status.isFalse('Admitted')
      && status.?availableReplicas.orValue(0) >= spec.?replicas.orValue(0)
