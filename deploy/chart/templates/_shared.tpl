{{- define "towline.name" -}}
towline-{{ .Values.part }}
{{- end }}

{{- define "towline.selector" -}}
{app.kubernetes.io/name: {{ include "towline.name" . }}}
{{- end }}

{{- define "towline.labels" -}}
{app.kubernetes.io/name: {{ include "towline.name" . }}, app.kubernetes.io/part-of: towline}
{{- end }}

{{/* Takes (list ROOT API_VERSION KIND NAME), and ends inside metadata. */}}
{{- define "towline.head" -}}
{{- $root := first . -}}
---
apiVersion: {{ index . 1 }}
kind: {{ index . 2 }}
metadata:
  name: {{ index . 3 | quote }}
  {{- if not (hasPrefix "Cluster" (index . 2)) }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
  labels: {{ include "towline.labels" $root }}
{{- end }}

{{/* Takes (list ROOT KIND NAME): binds that Role or ClusterRole to the part's account. */}}
{{- define "towline.binding" -}}
{{- $root := first . -}}
{{ include "towline.head" (list $root "rbac.authorization.k8s.io/v1" (print (index . 1) "Binding") (index . 2)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "towline.name" $root }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}

{{/* Takes (list PATH PORT PERIOD FAILURES). */}}
{{- define "towline.probe" -}}
{httpGet: {path: {{ index . 0 }}, port: {{ index . 1 }}}, periodSeconds: {{ index . 2 }}, timeoutSeconds: 5, failureThreshold: {{ index . 3 }}}
{{- end }}
