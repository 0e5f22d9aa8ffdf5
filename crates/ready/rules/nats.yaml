# NACK, the controllers for NATS JetStream. From their CRDs and code.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: jetstream.nats.io
    kind: [Stream, Consumer, KeyValue, ObjectStore]
    ready: status.isTrue('Ready')
  # The older of the two controllers only reads accounts, and gives them no status.
  - group: jetstream.nats.io
    kind: Account
    ready: >-
      !has(status.conditions) || status.isTrue('Ready')
