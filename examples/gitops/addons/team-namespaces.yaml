apiVersion: towline.dev/v1
kind: Addon
metadata: {name: team-namespaces}
spec:
  source: {path: ../apps/team-namespaces}
  clusters: {}
  values:
    teams: [shop, billing]
