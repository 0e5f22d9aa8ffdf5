apiVersion: v1
kind: ConfigMap
metadata: {name: main}
data: {word: {{ .Values.word | quote }}, release: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
{{- range list "second:pre-install,pre-upgrade:5" "first:pre-install:-5" "after:post-install,post-upgrade:0" "leave:pre-delete:0" "check:test:0" }}
{{- $parts := splitList ":" . }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ index $parts 0 }}
  annotations:
    helm.sh/hook: {{ index $parts 1 }}
    helm.sh/hook-weight: {{ index $parts 2 | quote }}
    {{- if eq (index $parts 0) "after" }}
    helm.sh/hook-delete-policy: hook-succeeded
    {{- end }}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: hook, image: "busybox:local", args: [-c, "echo migrating; exit {{ $.Values.exit }}"]}]
{{- end }}
