# Gatekeeper. From its API types and its template controller. Each pod reports for itself under
# byPod.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Policy code that does not compile is final. One of the codes is only a warning.
  - group: templates.gatekeeper.sh
    kind: ConstraintTemplate
    failed: >-
      status.byPod.exists(p, p.?observedGeneration.orValue(0) >= metadata.?generation.orValue(0)
      && p.?errors.orValue([]).exists(e, e.code.matches('^(rego_|ingest_|parse_|conversion_)')))
    ready: >-
      status.created && status.?byPod.orValue([]).all(p,
      p.?observedGeneration.orValue(0) >= metadata.?generation.orValue(0)
      && p.?errors.orValue([]).all(e, e.code.endsWith('_warning')))
    reason: &error status.byPod.filter(p, has(p.errors))[0].errors[0].message
  - group: mutations.gatekeeper.sh
    kind: [Assign, AssignImage, AssignMetadata, ModifySet]
    ready: &enforced >-
      size(status.byPod) > 0 && status.byPod.all(p, p.enforced && !has(p.errors)
      && p.?observedGeneration.orValue(0) >= metadata.?generation.orValue(0))
    reason: *error
  # The kinds of constraints are those that their templates make up.
  - group: constraints.gatekeeper.sh
    kind: "*"
    ready: *enforced
    reason: *error
  # These have a status only in late versions, or never.
  - group: config.gatekeeper.sh
    kind: Config
    ready: &sound >-
      status.?byPod.orValue([]).all(p, !has(p.errors)
      && p.?observedGeneration.orValue(0) >= metadata.?generation.orValue(0))
    reason: *error
  - group: expansion.gatekeeper.sh
    kind: ExpansionTemplate
    ready: *sound
    reason: *error
  - group: externaldata.gatekeeper.sh
    kind: Provider
    ready: *sound
    reason: *error
  - group: syncset.gatekeeper.sh
    kind: SyncSet
    ready: true
