# Publishes a Grafana to developers. See docs/guides/apps.md.
# It needs the Issuer in people.yaml.
apiVersion: towline.dev/v1
kind: App
metadata: {name: grafana}
spec:
  host: grafana.apps.example.com
  cluster: prod
  service: {namespace: monitoring, name: grafana, port: 80}
---
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: dashboards}
spec:
  issuer: sso
  claims: {groups: developers}
  apps: [grafana]
  groups: [viewers]
