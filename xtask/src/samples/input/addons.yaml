apiVersion: towline.dev/v1
kind: Addon
metadata: {name: catalog}
spec:
  source: {path: chart}
  namespace: catalog
  clusters: {matchLabels: {env: prod}}
  values: {word: tea, extra: canary}
  secretValues: {password: catalog-password}
  overrides:
    - clusters: {matchLabels: {tier: gold}}
      patches: [{kind: ConfigMap, metadata: {name: settings}, data: {word: gold}}]
---
apiVersion: towline.dev/v1
kind: Addon
metadata: {name: banner}
spec:
  source: {path: banner}
  namespace: banner
  clusters: {names: [prod]}
  values: {word: tea}
  secretValues: {password: banner-password}
  overrides:
    - clusters: {matchLabels: {tier: gold}}
      secretValues: {word: gold}
  waves: [{size: 2}]
  timeout: 4m
  whenUnselected: delete
