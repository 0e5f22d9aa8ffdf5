{{/* With their prefix, and commas between them. */}}
{{- define "towline.agent.groups" -}}
{{- $all := list -}}
{{- range .Values.allowGroups }}{{ $all = append $all (print "towline:" (trimPrefix "towline:" .)) }}{{ end -}}
{{ join "," $all }}
{{- end }}

{{/* What the agent's pods have of their own. */}}
{{- define "towline.agent.workload" -}}
annotations: {}
container:
  ports:
    - {name: health, containerPort: 8081}
  readinessProbe: {{ include "towline.probe" (list "/readyz" "health" 2 5) }}
  livenessProbe: {{ include "towline.probe" (list "/livez" "health" 20 6) }}
  resources: {requests: {cpu: 10m, memory: 48Mi}}
env:
  - {name: TOWLINE_JOIN, valueFrom: {secretKeyRef: {name: towline-agent-join, key: token, optional: true}}}
  - {name: TOWLINE_HEALTH_LISTEN, value: ":8081"}
  - {name: TOWLINE_NO_ADMIN_BINDING, value: "true"}
  {{- with include "towline.agent.groups" . }}
  - {name: TOWLINE_ALLOW_GROUPS, value: {{ quote . }}}
  {{- end }}
  {{- with .Values.hub }}
  - {name: TOWLINE_HUB, value: {{ trimSuffix "/" . | quote }}}
  {{- end }}
volumes: []
{{- end }}
