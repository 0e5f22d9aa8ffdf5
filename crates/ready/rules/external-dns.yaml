# ExternalDNS. From its CRD and the source that reads it.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Its status says only that the records have been read, and not that a provider has them.
  - group: externaldns.k8s.io
    kind: DNSEndpoint
    ready: has(status.observedGeneration)
    reason: "has(status.observedGeneration) ? 'it has been read' : 'it has not been read yet'"
