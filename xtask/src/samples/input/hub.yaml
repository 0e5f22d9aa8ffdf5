apiVersion: towline.dev/v1
kind: Issuer
metadata: {name: gitlab, labels: {team: platform}}
# Nothing listens at this address.
spec: {url: "https://127.0.0.1:1", audience: towline, profile: gitlab, sessionTtl: 2h}
---
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: shop, annotations: {owner: ann}}
spec:
  issuer: gitlab
  claims: {project_path: shop/*, ref: [main, release/*]}
  clusters: {matchLabels: {env: prod}}
  groups: [deployers]
  namespace: shop
  role: viewer
  planes: {prefix: pr-, quota: 3, labels: {env: preview}, template: {lifetime: 2d}}
---
apiVersion: towline.dev/v1
kind: Extension
metadata: {name: machines}
spec: {provides: workers}
---
apiVersion: towline.dev/v1
kind: Plane
metadata: {name: dev, labels: {env: test}}
spec:
  domain: dev.internal
  networks: {pods: 10.32.0.0/16, services: 10.33.0.0/20}
  images: {mirror: mirror}
  hibernation: {idle: 36500d}
  backup: {keep: 7}
