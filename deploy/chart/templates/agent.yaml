{{- if eq .Values.part "agent" -}}
{{- $wide := ternary "towline-agent" (print "towline-agent." .Release.Namespace) (eq .Release.Namespace "towline") -}}
{{- $allowed := include "towline.agent.groups" . | splitList "," | compact -}}
{{ include "towline.head" (list . "v1" "Secret" "towline-agent") }}
{{- if .Values.joinToken }}
{{ include "towline.head" (list . "v1" "Secret" "towline-agent-join") }}
data:
  token: {{ trim .Values.joinToken | b64enc | quote }}
{{- end }}
{{ include "towline.head" (list . "rbac.authorization.k8s.io/v1" "Role" "towline-agent") }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [towline-agent], verbs: [get, patch]}
{{ include "towline.binding" (list . "Role" "towline-agent") }}
{{ include "towline.head" (list . "rbac.authorization.k8s.io/v1" "ClusterRole" $wide) }}
rules:
  - {apiGroups: [""], resources: [users], verbs: [impersonate]}
  - {apiGroups: [""], resources: [groups], verbs: [impersonate]{{ with $allowed }}, resourceNames: {{ toJson . }}{{ end }}}
  - apiGroups: [authentication.k8s.io]
    resources:
      {{- range list "caller" "project" "ref" "job" }}
      - userextras/towline.dev/{{ . }}
      {{- end }}
    verbs: [impersonate]
  {{- if not $allowed }}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [impersonate]}
  - {apiGroups: [authentication.k8s.io], resources: [uids], verbs: [impersonate]}
  {{- end }}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
{{ include "towline.binding" (list . "ClusterRole" $wide) }}
{{- range list "admins" "addons" }}
{{- if and (not $.Values.noAdminBinding) (or (not $allowed) (has (print "towline:" .) $allowed)) }}
{{ include "towline.head" (list $ "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" (print $wide ":" .)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "towline:{{ . }}"}]
{{- end }}
{{- end }}
{{- end }}
