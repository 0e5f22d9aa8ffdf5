{{- $name := include "towline.name" . -}}
{{- $own := include (printf "towline.%s.workload" .Values.part) . | fromYaml -}}
{{- $env := $own.env -}}
{{- $volumes := $own.volumes -}}
{{- if .Values.outerCa -}}
{{- $env = append $env (dict "name" "TOWLINE_OUTER_CA" "value" "/etc/towline/outer-ca/ca.crt") -}}
{{- $volumes = append $volumes (dict "path" "/etc/towline/outer-ca" "name" "outer-ca" "configMap" (dict "name" (print $name "-outer-ca"))) -}}
{{- end -}}
{{- with .Values.clusterDomain -}}
{{- $env = append $env (dict "name" "TOWLINE_CLUSTER_DOMAIN" "value" .) -}}
{{- end -}}
{{ include "towline.head" (list . "v1" "ServiceAccount" $name) }}
{{- if .Values.outerCa }}
{{ include "towline.head" (list . "v1" "ConfigMap" (print $name "-outer-ca")) }}
data:
  ca.crt: {{ quote .Values.outerCa }}
{{- end }}
{{- if gt (int .Values.replicas) 1 }}
{{ include "towline.head" (list . "policy/v1" "PodDisruptionBudget" $name) }}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {{ include "towline.selector" . }}}
{{- end }}
{{ include "towline.head" (list . "apps/v1" "Deployment" $name) }}
  annotations: {towline.dev/restart-on: "configmaps,secrets"}
spec:
  replicas: {{ .Values.replicas }}
  strategy: {{ $own.strategy | default (dict "type" "RollingUpdate" "rollingUpdate" (dict "maxSurge" 1 "maxUnavailable" 0)) | toJson }}
  selector: {matchLabels: {{ include "towline.selector" . }}}
  template:
    metadata:
      labels: {{ include "towline.labels" . }}
      annotations:
        checksum/values: {{ list .Values.outerCa .Values.database .Values.joinToken | toJson | sha256sum | trunc 12 | quote }}
        {{- with .Values.restartedAt }}
        towline.dev/restarted-at: {{ quote . }}
        {{- end }}
        {{- range $key, $value := $own.annotations }}
        {{ $key }}: {{ quote $value }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      {{- with .Values.imagePullSecret }}
      imagePullSecrets: [{name: {{ quote . }}}]
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {{ include "towline.selector" . }}}
      securityContext:
        runAsNonRoot: true
        {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ .Values.part }}
          image: {{ .Values.image | default (print "towline:" .Chart.AppVersion) | quote }}
          args: [{{ .Values.part }}]
          env:
            {{- range $env }}
            {{- if not (hasKey $.Values.env .name) }}
            - {{ toJson . }}
            {{- end }}
            {{- end }}
            {{- range $key, $value := .Values.env }}
            - {name: {{ quote $key }}, value: {{ replace "$" "$$" $value | quote }}}
            {{- end }}
          {{- with .Values.envSecret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          {{- with $volumes }}
          volumeMounts:
            {{- range . }}
            - {name: {{ .name }}, mountPath: {{ .path }}}
            {{- end }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- toYaml $own.container | nindent 10 }}
      {{- with $volumes }}
      volumes:
        {{- range . }}
        - {{ omit . "path" | toJson }}
        {{- end }}
      {{- end }}
