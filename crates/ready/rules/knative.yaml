# Knative Serving and Eventing. From their API types. Ready sums up the conditions that matter, so
# a Revision that is scaled to zero, with Active false, is ready.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # A revision is also called failed while its pod cannot be scheduled or crashes, which may pass.
  # A Service and a Configuration have the revision's own reason only as words in a message.
  - group: serving.knative.dev
    kind: [Service, Configuration, Revision]
    failed: >-
      status.conditions.exists(c, c.type in ['Ready', 'ConfigurationsReady'] && c.status == 'False'
      && (c.?reason.orValue('')
      in ['ProgressDeadlineExceeded', 'ContainerMissing', 'NotOwned', 'RevisionNameTaken']
      || c.?reason.orValue('') == 'RevisionFailed' && c.?message.orValue('')
      .matches('Unable to fetch image|scale was never achieved|timed out progressing')))
    ready: >-
      status.isTrue('Ready') && status.?latestCreatedRevisionName.orValue('')
      == status.?latestReadyRevisionName.orValue('')
  - group: serving.knative.dev
    kind: [Route, DomainMapping]
    ready: &ready status.isTrue('Ready')
  - group: eventing.knative.dev
    kind: [Broker, Trigger, EventPolicy, EventTransform, RequestReply]
    ready: *ready
  # It only describes events, and need not get a status.
  - group: eventing.knative.dev
    kind: EventType
    ready: status.isTrue('Ready') || size(status.?conditions.orValue([])) == 0
  - group: messaging.knative.dev
    kind: [Channel, InMemoryChannel, Subscription]
    ready: *ready
  - group: sources.knative.dev
    kind: [ApiServerSource, ContainerSource, IntegrationSource, PingSource, SinkBinding]
    ready: *ready
  - group: flows.knative.dev
    kind: [Parallel, Sequence]
    ready: *ready
  - group: sinks.knative.dev
    kind: [IntegrationSink, JobSink]
    ready: *ready
