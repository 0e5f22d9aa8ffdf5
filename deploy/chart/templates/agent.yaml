{{- /* Generated from crates/install/src/manifests. Change those, and then run:
       cargo xtask generate */}}
{{- if eq .Values.part "agent" }}
{{- $image := .Values.image | default (print "towline:" .Chart.AppVersion) }}
{{- $clusterScopedName := ternary "towline-agent" (print "towline-agent." .Release.Namespace) (eq .Release.Namespace "towline") }}
{{- $replicas := .Values.replicas | default 1 | int }}
{{- $groups := list }}
{{- range .Values.allowGroups }}{{ $groups = append $groups (print "towline:" (trimPrefix "towline:" .)) }}{{ end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
---
apiVersion: v1
kind: Secret
metadata:
  name: towline-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
{{- if .Values.joinToken }}
---
apiVersion: v1
kind: Secret
metadata:
  name: towline-agent-join
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
data:
  token: {{ trim .Values.joinToken | b64enc | quote }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towline-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
rules:
  - apiGroups: [""]
    resourceNames: [towline-agent]
    resources: [secrets]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towline-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
roleRef:
  kind: Role
  name: towline-agent
  apiGroup: rbac.authorization.k8s.io
subjects:
  - kind: ServiceAccount
    name: towline-agent
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterScopedName | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
rules:
  - apiGroups: [""]
    resources: [users]
    verbs: [impersonate]
  - apiGroups: [""]
    {{- if $groups }}
    resourceNames: {{ toJson $groups }}
    {{- end }}
    resources: [groups]
    verbs: [impersonate]
  - apiGroups: [authentication.k8s.io]
    resources: [userextras/towline.dev/caller, userextras/towline.dev/project, userextras/towline.dev/ref, userextras/towline.dev/job]
    verbs: [impersonate]
  {{- if not $groups }}
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
  - apiGroups: [authentication.k8s.io]
    resources: [uids]
    verbs: [impersonate]
  {{- end }}
  - apiGroups: [""]
    resourceNames: [kube-system]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterScopedName | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
roleRef:
  kind: ClusterRole
  name: {{ $clusterScopedName | quote }}
  apiGroup: rbac.authorization.k8s.io
subjects:
  - kind: ServiceAccount
    name: towline-agent
    namespace: {{ .Release.Namespace | quote }}
{{- if or (and (not .Values.noAdminBinding) (not $groups)) (and $groups (has "towline:admins" $groups) (not .Values.noAdminBinding)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ printf "%s:admins" $clusterScopedName | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
roleRef:
  kind: ClusterRole
  name: cluster-admin
  apiGroup: rbac.authorization.k8s.io
subjects:
  - kind: Group
    name: "towline:admins"
    apiGroup: rbac.authorization.k8s.io
{{- end }}
{{- if or (and (not .Values.noAdminBinding) (not $groups)) (and $groups (has "towline:addons" $groups) (not .Values.noAdminBinding)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ printf "%s:addons" $clusterScopedName | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
roleRef:
  kind: ClusterRole
  name: cluster-admin
  apiGroup: rbac.authorization.k8s.io
subjects:
  - kind: Group
    name: "towline:addons"
    apiGroup: rbac.authorization.k8s.io
{{- end }}
{{- if .Values.outerCa }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: towline-agent-outer-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
data:
  ca.crt: {{ .Values.outerCa | quote }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline-agent
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    towline.dev/restart-on: "configmaps,secrets"
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-agent
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      annotations:
        checksum/values: {{ list .Values.outerCa .Values.database .Values.joinToken | toJson | sha256sum | trunc 12 | quote }}
        {{- if .Values.restartedAt }}
        towline.dev/restarted-at: {{ .Values.restartedAt | quote }}
        {{- end }}
      labels:
        app.kubernetes.io/name: towline-agent
        app.kubernetes.io/part-of: towline
    spec:
      containers:
        - name: agent
          args: [agent]
          env:
            {{- if not (hasKey .Values.env "TOWLINE_JOIN") }}
            - name: TOWLINE_JOIN
              valueFrom:
                secretKeyRef:
                  name: towline-agent-join
                  key: token
                  optional: true
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_HEALTH_LISTEN") }}
            - name: TOWLINE_HEALTH_LISTEN
              value: ":8081"
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_NO_ADMIN_BINDING") }}
            - name: TOWLINE_NO_ADMIN_BINDING
              value: "true"
            {{- end }}
            {{- if $groups }}
            {{- if not (hasKey .Values.env "TOWLINE_ALLOW_GROUPS") }}
            - name: TOWLINE_ALLOW_GROUPS
              value: {{ join "," $groups | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.hub }}
            {{- if not (hasKey .Values.env "TOWLINE_HUB") }}
            - name: TOWLINE_HUB
              value: {{ trimSuffix "/" .Values.hub | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.outerCa }}
            {{- if not (hasKey .Values.env "TOWLINE_OUTER_CA") }}
            - name: TOWLINE_OUTER_CA
              value: /etc/towline/outer-ca/ca.crt
            {{- end }}
            {{- end }}
            {{- if .Values.clusterDomain }}
            {{- if not (hasKey .Values.env "TOWLINE_CLUSTER_DOMAIN") }}
            - name: TOWLINE_CLUSTER_DOMAIN
              value: {{ .Values.clusterDomain | quote }}
            {{- end }}
            {{- end }}
            {{- range $key, $value := .Values.env }}
            - name: {{ quote $key }}
              value: {{ replace "$" "$$" $value | quote }}
            {{- end }}
          {{- if .Values.envSecret }}
          envFrom:
            - secretRef:
                name: {{ .Values.envSecret | quote }}
          {{- end }}
          image: {{ $image | quote }}
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /livez
              port: health
            periodSeconds: 20
            timeoutSeconds: 5
          ports:
            - name: health
              containerPort: 8081
          readinessProbe:
            failureThreshold: 5
            httpGet:
              path: /readyz
              port: health
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests:
              cpu: "10m"
              memory: "48Mi"
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if .Values.outerCa }}
          volumeMounts:
            - name: outer-ca
              mountPath: /etc/towline/outer-ca
          {{- end }}
      enableServiceLinks: false
      {{- if .Values.imagePullSecret }}
      imagePullSecrets:
        - name: {{ .Values.imagePullSecret | quote }}
      {{- end }}
      {{- if .Values.nodeSelector }}
      nodeSelector:
        {{- range $key, $value := .Values.nodeSelector }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
      {{- end }}
      securityContext:
        {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
        fsGroup: 65532
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
        runAsGroup: 65532
        {{- end }}
        runAsNonRoot: true
        {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
        runAsUser: 65532
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: towline-agent
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/name: towline-agent
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      {{- if .Values.outerCa }}
      volumes:
        - name: outer-ca
          configMap:
            name: towline-agent-outer-ca
      {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towline-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-agent
    app.kubernetes.io/part-of: towline
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-agent
{{- end }}
{{- end }}
