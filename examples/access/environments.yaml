# Gives each review app of shop/api a namespace. See docs/guides/environments.md.
# It needs the Issuer in gitlab.yaml.
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: reviews}
spec:
  issuer: gitlab
  claims: {project_path: shop/api, environment: review/*}
  clusters: {matchLabels: {env: test}}
  environments:
    prefix: review
    lifetime: 3d
    quota: {pods: 20, requests.memory: 8Gi}
    limits: [{type: Container, defaultRequest: {memory: 128Mi}}]
