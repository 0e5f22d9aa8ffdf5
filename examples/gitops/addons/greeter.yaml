apiVersion: towline.dev/v1
kind: Addon
metadata: {name: greeter}
spec:
  source: {path: ../apps/greeter}
  namespace: shop
  clusters: {}
  dependsOn: [team-namespaces]
  overrides:
    - clusters: {matchLabels: {env: prod}}
      patches:
        - {kind: Deployment, metadata: {name: greeter}, spec: {replicas: 3}}
  waves:
    - clusters: {matchLabels: {env: test}}
      soak: 10m
    - clusters: {matchLabels: {env: prod}}
      approval: true
  onFailure: rollback
