apiVersion: towline.dev/v1
kind: Issuer
metadata: {name: gitlab}
spec:
  url: https://gitlab.example.com
  profile: gitlab
  audience: towline
---
# The jobs of this project may see diffs. They get no group, so they can change nothing in any cluster.
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: fleet-diffs}
spec:
  issuer: gitlab
  claims: {project_path: platform/fleet}
  clusters: {}
  allow: [diff]
