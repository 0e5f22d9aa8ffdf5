# A status page on every cluster: towline apply -f addon.yaml --wait
# On one cluster, with no hub:     towline addon apply dashboard -f manifests -n dashboard --wait
apiVersion: towline.dev/v1
kind: Addon
metadata: {name: dashboard}
spec:
  source: {path: manifests}
  namespace: dashboard
  clusters: {}
  values:
    title: Cluster status
  overrides:
    - clusters: {matchLabels: {env: prod}}
      values: {replicas: 2}
      patches:
        - kind: Service
          metadata: {name: dashboard}
          spec: {type: NodePort}
  waves:
    - size: 1
    - clusters:
        matchExpressions: [{key: env, operator: NotIn, values: [prod]}]
