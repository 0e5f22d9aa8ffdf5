# Deploys with no stored secret. It goes in .github/workflows/, and the hub needs access/github.yaml.
name: deploy
on:
  push:
    branches: [main]
permissions:
  contents: read
  id-token: write
env:
  # For a hub with a certificate of its own, also set TOWLINE_CA to the text of its ca.crt.
  TOWLINE_URL: https://hub.example.com
jobs:
  deploy:
    runs-on: ubuntu-latest
    container: ${{ vars.DEPLOY_IMAGE }} # one of yours, with towline and kubectl
    steps:
      - uses: actions/checkout@v4
      - run: towline kubeconfig --write
      - run: |
          kubectl config use-context prod
          kubectl auth whoami
          kubectl apply -f k8s/
          kubectl rollout status deployment/web --timeout 10m
