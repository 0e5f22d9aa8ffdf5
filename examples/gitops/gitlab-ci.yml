# Save this as .gitlab-ci.yml. The job's image needs only towline, since the hub reads the commit itself.
diff:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  id_tokens:
    TOWLINE_TOKEN: {aud: towline}
  variables:
    TOWLINE_URL: https://hub.example.com
    GIT_STRATEGY: none
  script:
    # Exit code 1 only says that something would change.
    - towline diff --repository fleet --commit "$CI_COMMIT_SHA" -o markdown > diff.md || [ $? = 1 ]
    - cat diff.md
  artifacts:
    when: always
    expose_as: towline diff
    paths: [diff.md]
