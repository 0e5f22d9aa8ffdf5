apiVersion: towline.dev/v1
kind: Issuer
metadata: {name: gitlab}
spec:
  url: https://gitlab.example.com
  audience: towline
  profile: gitlab
---
# Jobs on protected branches and tags of the projects directly under the group "shop".
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: shop-deploys}
spec:
  issuer: gitlab
  claims: {project_path: "shop/*", ref_protected: "true"}
  clusters: {matchLabels: {env: prod}}
  groups: [deployers]
  namespace: shop
