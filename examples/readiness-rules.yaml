# For `towline wait --rules` and `towline ready --rules`. See docs/reference/readiness.md.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # An operator that writes a field of its own.
  - group: example.com
    kind: Database
    ready: status.state == 'online'
    failed: status.state in ['corrupt', 'lost']
    suspended: spec.stopped
    reason: status.note
  # Two kinds that go by their conditions.
  - group: example.com
    kind: [Queue, Topic]
    ready: status.isTrue('Bound') && !status.isTrue('Draining')
