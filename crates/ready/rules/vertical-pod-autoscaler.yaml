# Vertical Pod Autoscaler. From its API types and its recommender.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # ConfigUnsupported is true also while the target is missing.
  - group: autoscaling.k8s.io
    kind: VerticalPodAutoscaler
    ready: >-
      status.isTrue('RecommendationProvided') && !status.isTrue('ConfigUnsupported')
      && !status.isTrue('NoPodsMatched')
    reason: >-
      status.conditions.filter(c, c.type in ['ConfigUnsupported', 'NoPodsMatched'])[0].message
  - group: autoscaling.k8s.io
    kind: VerticalPodAutoscalerCheckpoint
    ready: true
