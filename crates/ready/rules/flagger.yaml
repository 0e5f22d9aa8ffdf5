# Flagger. From its API types and the code that sets a Canary's phase.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # The phase is that of the last analysis until Flagger notices a change to the target.
  - group: flagger.app
    kind: Canary
    failed: status.phase == 'Failed'
    suspended: spec.?suspend.orValue(false) || status.phase in ['Waiting', 'WaitingPromotion']
    ready: status.phase in ['Initialized', 'Succeeded']
  - group: flagger.app
    kind: [MetricTemplate, AlertProvider]
    ready: true
