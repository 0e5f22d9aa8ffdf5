# Gives each merge request of shop/api a cluster that runs pods. See docs/guides/planes.md.
# It needs the Issuer in gitlab.yaml, an enrolled cluster "big", and a pool: docs/guides/pools.md.
apiVersion: towline.dev/v1
kind: Grant
metadata: {name: previews}
spec:
  issuer: gitlab
  claims: {project_path: shop/api}
  planes:
    prefix: pr-
    quota: 10
    labels: {env: preview}
    template:
      hosted: {cluster: big, loadBalancer: true}
      extensions: [{name: ssh-pool, config: {min: 1, max: 3}}]
      lifetime: 2d
      hibernation: {idle: 30m}
