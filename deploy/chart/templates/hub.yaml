{{- if eq .Values.part "hub" -}}
{{- $database := include "towline.hub.database" . -}}
{{- if and (gt (int .Values.replicas) 1) (not $database) }}{{ fail "more than one replica needs database or databaseSecret" }}{{ end -}}
{{- if and (or .Values.nodePort .Values.tlsSecret) (not (include "towline.hub.url" .)) }}{{ fail "nodePort and tlsSecret need url" }}{{ end -}}
{{- if and $database (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "towline-hub") (not (lookup "v1" "Secret" .Release.Namespace "towline-hub-seal")) (lookup "apps/v1" "Deployment" .Release.Namespace "towline-hub") -}}
{{- fail "on a database this hub would start empty; back it up, uninstall it, restore into the database, and install again" -}}
{{- end -}}
{{ include "towline.head" (list . "v1" "Secret" "towline-hub-admin") }}
{{- if $database }}
{{ include "towline.head" (list . "v1" "Secret" "towline-hub-seal") }}
  annotations: {helm.sh/resource-policy: keep}
{{- else }}
{{ include "towline.head" (list . "v1" "PersistentVolumeClaim" "towline-hub") }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: {requests: {storage: {{ .Values.dbVolumeSize | default "5Gi" | quote }}}}
{{- end }}
{{- if .Values.database }}
{{ include "towline.head" (list . "v1" "Secret" "towline-hub-database") }}
  annotations: {helm.sh/resource-policy: keep}
data:
  url: {{ trim .Values.database | b64enc | quote }}
{{- end }}
{{ include "towline.head" (list . "rbac.authorization.k8s.io/v1" "Role" "towline-hub") }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [towline-hub-admin{{ if $database }}, towline-hub-seal{{ end }}], verbs: [get, patch]}
  - {apiGroups: [""], resources: [services], resourceNames: [towline-hub], verbs: [get]}
{{ include "towline.binding" (list . "Role" "towline-hub") }}
{{ include "towline.head" (list . "v1" "Service" "towline-hub") }}
  {{- with .Values.serviceAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ if .Values.nodePort }}NodePort{{ else if or .Values.disableLoadBalancer .Values.ingressHost }}ClusterIP{{ else }}LoadBalancer{{ end }}
  selector: {{ include "towline.selector" . }}
  ports:
    - name: https
      port: 443
      targetPort: https
      appProtocol: https
      {{- with .Values.nodePort }}
      nodePort: {{ . }}
      {{- end }}
{{- if .Values.ingressHost }}
{{- $annotations := deepCopy .Values.ingressAnnotations }}
{{- range $key, $value := dict "backend-protocol" "HTTPS" "proxy-body-size" "0" "proxy-read-timeout" "3600" "proxy-request-buffering" "off" "proxy-send-timeout" "3600" }}
{{- $_ := merge $annotations (dict (print "nginx.ingress.kubernetes.io/" $key) $value) }}
{{- end }}
{{ include "towline.head" (list . "networking.k8s.io/v1" "Ingress" "towline-hub") }}
  annotations: {{- toYaml $annotations | nindent 4 }}
spec:
  {{- with .Values.ingressClass }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .Values.ingressHost }}]
      {{- with .Values.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .Values.ingressHost }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: towline-hub, port: {name: https}}}}
{{- end }}
{{- end }}
