# Lets developers ask for a recorded shell in production. See docs/guides/access-requests.md.
# It needs the Issuer in people.yaml.
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: prod-shell}
spec:
  issuer: sso
  claims: {groups: developers}
  clusters: {matchLabels: {env: prod}}
  groups: [debuggers]
  requireRecording: true
  approval:
    reviewers: {claims: {groups: leads}}
    maxDuration: 4h
---
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: auditors}
spec:
  issuer: sso
  claims: {groups: auditors}
  clusters: {matchLabels: {env: prod}}
  allow: [replay]
