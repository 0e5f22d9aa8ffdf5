# Deploys with no stored secret. The hub needs access/gitlab.yaml.
deploy:
  image: $DEPLOY_IMAGE # one of yours, with towline and kubectl
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  environment: production
  id_tokens:
    TOWLINE_ID_TOKEN:
      aud: towline
  variables:
    # For a hub with a certificate of its own, also set TOWLINE_CA to the text of its ca.crt.
    TOWLINE_URL: https://hub.example.com
  script:
    - towline kubeconfig --write
    - kubectl config use-context prod
    - kubectl auth whoami
    - kubectl apply -f k8s/
    - kubectl rollout status deployment/web --timeout 10m
