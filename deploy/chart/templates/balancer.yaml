{{- /* Generated from crates/install/src/manifests. Change those, and then run:
       cargo xtask generate */}}
{{- if eq .Values.part "balancer" }}
{{- $image := .Values.image | default (print "towline:" .Chart.AppVersion) }}
{{- $clusterScopedName := ternary "towline-balancer" (print "towline-balancer." .Release.Namespace) (eq .Release.Namespace "towline-balancer") }}
{{- $healthPort := .Values.healthPort | default 9472 | int }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-balancer
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-balancer
    app.kubernetes.io/part-of: towline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towline-balancer
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-balancer
    app.kubernetes.io/part-of: towline
rules:
  - apiGroups: [""]
    {{- if not .Values.class }}
    resourceNames: [towline-balancer]
    {{- else }}
    resourceNames: [{{ print "towline-balancer-" (sha256sum .Values.class | trunc 8) | quote }}]
    {{- end }}
    resources: [configmaps]
    verbs: [get, update]
  - apiGroups: [""]
    {{- if not .Values.class }}
    resourceNames: [towline-balancer]
    {{- else }}
    resourceNames: [{{ print "towline-balancer-" (sha256sum .Values.class | trunc 8) | quote }}]
    {{- end }}
    resources: [secrets]
    verbs: [list, watch, update]
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towline-balancer
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-balancer
    app.kubernetes.io/part-of: towline
roleRef:
  kind: Role
  name: towline-balancer
  apiGroup: rbac.authorization.k8s.io
subjects:
  - kind: ServiceAccount
    name: towline-balancer
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterScopedName | quote }}
  labels:
    app.kubernetes.io/name: towline-balancer
    app.kubernetes.io/part-of: towline
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if .Values.metallbNamespace }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterScopedName | quote }}
  labels:
    app.kubernetes.io/name: towline-balancer
    app.kubernetes.io/part-of: towline
roleRef:
  kind: ClusterRole
  name: {{ $clusterScopedName | quote }}
  apiGroup: rbac.authorization.k8s.io
subjects:
  - kind: ServiceAccount
    name: towline-balancer
    namespace: {{ .Release.Namespace | quote }}
{{- if .Values.metallbNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towline-balancer-metallb
  namespace: {{ .Values.metallbNamespace | quote }}
  labels:
    app.kubernetes.io/name: towline-balancer
    app.kubernetes.io/part-of: towline
rules:
  - apiGroups: [metallb.io]
    resources: [ipaddresspools, l2advertisements, bgpadvertisements, bgppeers, bfdprofiles, communities]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towline-balancer-metallb
  namespace: {{ .Values.metallbNamespace | quote }}
  labels:
    app.kubernetes.io/name: towline-balancer
    app.kubernetes.io/part-of: towline
roleRef:
  kind: Role
  name: towline-balancer-metallb
  apiGroup: rbac.authorization.k8s.io
subjects:
  - kind: ServiceAccount
    name: towline-balancer
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: towline-balancer
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-balancer
    app.kubernetes.io/part-of: towline
spec:
  minReadySeconds: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-balancer
  template:
    metadata:
      annotations:
        prometheus.io/port: {{ toString $healthPort | quote }}
        prometheus.io/scrape: "true"
        {{- if .Values.restartedAt }}
        towline.dev/restarted-at: {{ .Values.restartedAt | quote }}
        {{- end }}
      labels:
        app.kubernetes.io/name: towline-balancer
        app.kubernetes.io/part-of: towline
    spec:
      containers:
        - name: balancer
          args: [balancer]
          env:
            {{- if .Values.pool }}
            {{- if not (hasKey .Values.env "TOWLINE_POOL") }}
            - name: TOWLINE_POOL
              value: {{ join ";" .Values.pool | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.class }}
            {{- if not (hasKey .Values.env "TOWLINE_CLASS") }}
            - name: TOWLINE_CLASS
              value: {{ .Values.class | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.defaultClass }}
            {{- if not (hasKey .Values.env "TOWLINE_DEFAULT_CLASS") }}
            - name: TOWLINE_DEFAULT_CLASS
              value: "true"
            {{- end }}
            {{- end }}
            {{- if .Values.interface }}
            {{- if not (hasKey .Values.env "TOWLINE_INTERFACE") }}
            - name: TOWLINE_INTERFACE
              value: {{ join "," .Values.interface | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.metallbNamespace }}
            {{- if not (hasKey .Values.env "TOWLINE_METALLB_NAMESPACE") }}
            - name: TOWLINE_METALLB_NAMESPACE
              value: {{ .Values.metallbNamespace | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.asn }}
            {{- if not (hasKey .Values.env "TOWLINE_ASN") }}
            - name: TOWLINE_ASN
              value: {{ .Values.asn | int64 | toString | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.peer }}
            {{- if not (hasKey .Values.env "TOWLINE_PEER") }}
            - name: TOWLINE_PEER
              value: {{ join ";" .Values.peer | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.announce }}
            {{- if not (hasKey .Values.env "TOWLINE_ANNOUNCE") }}
            - name: TOWLINE_ANNOUNCE
              value: {{ join "," .Values.announce | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.ignoreExcludeLabel }}
            {{- if not (hasKey .Values.env "TOWLINE_IGNORE_EXCLUDE_LABEL") }}
            - name: TOWLINE_IGNORE_EXCLUDE_LABEL
              value: "true"
            {{- end }}
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_HEALTH_LISTEN") }}
            - name: TOWLINE_HEALTH_LISTEN
              value: {{ printf ":%s" (toString $healthPort) | quote }}
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_NODE_NAME") }}
            - name: TOWLINE_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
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
              host: "127.0.0.1"
              path: /livez
              port: metrics
            periodSeconds: 20
            timeoutSeconds: 5
          ports:
            - name: metrics
              containerPort: {{ $healthPort }}
          readinessProbe:
            failureThreshold: 3
            httpGet:
              host: "127.0.0.1"
              path: /readyz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests:
              cpu: "20m"
              memory: "32Mi"
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              add: [NET_RAW]
              drop: [ALL]
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
      enableServiceLinks: false
      hostNetwork: true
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
      priorityClassName: system-node-critical
      securityContext:
        runAsGroup: 65532
        runAsUser: 0
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: towline-balancer
      terminationGracePeriodSeconds: 35
      tolerations:
        - effect: NoSchedule
          operator: Exists
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
{{- end }}
