apiVersion: towline.dev/v1
kind: Issuer
metadata: {name: sso}
spec:
  url: https://login.example.com
  audience: towline-cli # the id of a public client at the provider
  login: {}
---
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: developers}
spec:
  issuer: sso
  claims: {groups: developers}
  clusters: {matchLabels: {env: test}}
  groups: [developers]
---
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: platform}
spec:
  issuer: sso
  claims: {groups: platform}
  clusters: {}
  groups: [admins]
  role: administrator
  allowAdmin: true
