apiVersion: towline.dev/v1
kind: Issuer
metadata: {name: github}
spec:
  url: https://token.actions.githubusercontent.com
  audience: towline
  profile: github
---
# Pushes to main in one repository. Its id stays its own, where its name can pass to a stranger.
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: api-deploys}
spec:
  issuer: github
  claims: {repository_id: "74", ref: refs/heads/main, event_name: push}
  clusters: {matchLabels: {env: prod}}
  groups: [api-deployers]
  namespace: api
