# Save this as .gitlab-ci.yml. The job's image needs towline, and kubectl for the kustomization.
diff:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  id_tokens:
    TOWLINE_TOKEN: {aud: towline}
  variables:
    TOWLINE_URL: https://hub.example.com
  script:
    # Exit code 1 only says that something would change.
    - towline diff --repository fleet -f addons -o markdown > diff.md || [ $? = 1 ]
    - cat diff.md
  artifacts:
    when: always
    expose_as: towline diff
    paths: [diff.md]
