{{- define "towline.hub.url" -}}
{{- if .Values.url }}{{ trimSuffix "/" .Values.url }}{{ else if .Values.ingressHost }}https://{{ .Values.ingressHost }}{{ end }}
{{- end }}

{{- define "towline.hub.database" -}}
{{- if .Values.database }}towline-hub-database{{ else }}{{ .Values.databaseSecret }}{{ end }}
{{- end }}

{{/* What the hub's pods have of their own. */}}
{{- define "towline.hub.workload" -}}
{{- $database := include "towline.hub.database" . -}}
{{- $servesTls := and .Values.tlsSecret (not .Values.ingressHost) -}}
{{- if not $database }}
strategy: {type: Recreate}
{{- end }}
annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
container:
  ports:
    - {name: https, containerPort: 8443}
    - {name: metrics, containerPort: 9090}
    {{- if $database }}
    - {name: replicas, containerPort: 8444}
    {{- end }}
  startupProbe: {{ include "towline.probe" (list "/livez" "metrics" 1 3600) }}
  readinessProbe: {{ include "towline.probe" (list "/readyz" "metrics" 2 3) }}
  livenessProbe: {{ include "towline.probe" (list "/livez" "metrics" 20 6) }}
  resources: {requests: {cpu: 100m, memory: 128Mi}}
env:
  - {name: TOWLINE_DATA_DIR, value: /var/lib/towline/data}
  - {name: TOWLINE_LISTEN, value: ":8443"}
  - {name: TOWLINE_METRICS_LISTEN, value: ":9090"}
  - {name: TOWLINE_SERVICE, value: towline-hub}
  - {name: TOWLINE_ADMIN_SECRET, value: towline-hub-admin}
  - {name: TOWLINE_PLANE_IMAGE, value: {{ .Values.image | default (print "towline:" .Chart.AppVersion) | quote }}}
  {{- with include "towline.hub.url" . }}
  - {name: TOWLINE_URL, value: {{ quote . }}}
  {{- end }}
  {{- with $database }}
  - {name: TOWLINE_DATABASE, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url, optional: false}}}
  - {name: TOWLINE_HUB_SECRET, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: secret, optional: true}}}
  - {name: TOWLINE_SEAL_SECRET, value: towline-hub-seal}
  - {name: TOWLINE_REPLICA_LISTEN, value: ":8444"}
  - {name: TOWLINE_REPLICA_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: TOWLINE_STOP_DELAY, value: 3s}
  {{- end }}
  {{- if $servesTls }}
  - {name: TOWLINE_TLS_CERT, value: /etc/towline/tls/tls.crt}
  - {name: TOWLINE_TLS_KEY, value: /etc/towline/tls/tls.key}
  {{- end }}
volumes:
  {{- if $database }}
  - {path: /var/lib/towline, name: data, emptyDir: {}}
  {{- else }}
  - {path: /var/lib/towline, name: data, persistentVolumeClaim: {claimName: towline-hub}}
  {{- end }}
  - {path: /tmp, name: tmp, emptyDir: {}}
  {{- if $servesTls }}
  - {path: /etc/towline/tls, name: tls, secret: {secretName: {{ quote .Values.tlsSecret }}}}
  {{- end }}
{{- end }}
