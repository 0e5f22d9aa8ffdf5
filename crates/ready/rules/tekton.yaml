# Tekton Pipelines and Triggers. From their API types.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # A run that is created as pending starts when someone clears spec.status.
  - group: tekton.dev
    kind: [PipelineRun, TaskRun, CustomRun, Run]
    failed: status.isFalse('Succeeded')
    suspended: spec.status in ['PipelineRunPending', 'TaskRunPending']
    ready: status.isTrue('Succeeded')
  - group: tekton.dev
    kind: [Pipeline, Task, ClusterTask, StepAction, VerificationPolicy]
    ready: true
  # Early versions only pass on the conditions of its Deployment.
  - group: triggers.tekton.dev
    kind: EventListener
    ready: >-
      (status.isTrue('Ready') || status.isTrue('Available'))
      && !['Ready', 'Available', 'Progressing'].exists(t, status.isFalse(t))
  - group: triggers.tekton.dev
    kind: [Trigger, TriggerBinding, ClusterTriggerBinding, TriggerTemplate, Interceptor,
      ClusterInterceptor]
    ready: true
