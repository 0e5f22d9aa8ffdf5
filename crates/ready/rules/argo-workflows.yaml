# Argo Workflows. From its API types and its cron controller.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # A suspend step with a duration resumes by itself.
  - group: argoproj.io
    kind: Workflow
    failed: status.phase in ['Failed', 'Error']
    suspended: >-
      status.?phase.orValue('') != 'Succeeded' && (spec.?suspend.orValue(false)
      || status.nodes.map(n, status.nodes[n]).exists(n,
      n.?type.orValue('') == 'Suspend' && n.?phase.orValue('') == 'Running'
      && !status.?storedWorkflowTemplateSpec.?templates.or(spec.?templates).orValue([]).exists(t,
      t.name == n.?templateName.orValue('') && t.?suspend.?duration.hasValue())))
    ready: status.phase == 'Succeeded'
    reason: "has(status.message) ? status.message : 'its phase is ' + status.phase"
  # It has no status until it first runs. A template that is not found may yet be applied.
  - group: argoproj.io
    kind: CronWorkflow
    failed: >-
      status.conditions != null && status.conditions.exists(c, c.type == 'SpecError'
      && c.status == 'True' && !c.?message.orValue('').contains('not found'))
    ready: "!status.isTrue('SpecError') && !status.isTrue('SubmissionError')"
  - group: argoproj.io
    kind: [WorkflowTemplate, ClusterWorkflowTemplate, WorkflowEventBinding]
    ready: true
