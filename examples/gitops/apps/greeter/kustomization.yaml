apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml]
# The ConfigMap's name changes with its content, so a new page restarts the pods.
configMapGenerator:
  - name: greeter
    files: [index.html]
