{{- /* Generated from crates/install/src/manifests. Change those, and then run:
       cargo xtask generate */}}
{{- if eq .Values.part "hub" }}
{{- $image := .Values.image | default (print "towline:" .Chart.AppVersion) }}
{{- $replicas := .Values.replicas | default 1 | int }}
{{- $databaseSecret := ternary .Values.databaseSecret "towline-hub-database" (empty .Values.database) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-hub
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
---
apiVersion: v1
kind: Secret
metadata:
  name: towline-hub-admin
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
{{- if not $databaseSecret }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: towline-hub
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: {{ .Values.dbVolumeSize | default "5Gi" | quote }}
  {{- if .Values.storageClass }}
  storageClassName: {{ .Values.storageClass | quote }}
  {{- end }}
{{- else }}
---
apiVersion: v1
kind: Secret
metadata:
  name: towline-hub-seal
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
{{- end }}
{{- if .Values.database }}
---
apiVersion: v1
kind: Secret
metadata:
  name: towline-hub-database
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
data:
  url: {{ trim .Values.database | b64enc | quote }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towline-hub
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
rules:
  - apiGroups: [""]
    {{- if not $databaseSecret }}
    resourceNames: [towline-hub-admin]
    {{- else }}
    resourceNames: [towline-hub-admin, towline-hub-seal]
    {{- end }}
    resources: [secrets]
    verbs: [get, patch]
  - apiGroups: [""]
    resourceNames: [towline-hub]
    resources: [services]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towline-hub
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
roleRef:
  kind: Role
  name: towline-hub
  apiGroup: rbac.authorization.k8s.io
subjects:
  - kind: ServiceAccount
    name: towline-hub
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: towline-hub
  namespace: {{ .Release.Namespace | quote }}
  {{- if .Values.serviceAnnotations }}
  annotations:
    {{- range $key, $value := .Values.serviceAnnotations }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
  {{- end }}
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
spec:
  ports:
    - name: https
      appProtocol: https
      {{- if .Values.nodePort }}
      nodePort: {{ .Values.nodePort }}
      {{- end }}
      port: 443
      targetPort: https
  selector:
    app.kubernetes.io/name: towline-hub
  {{- if and (not .Values.ingressHost) (not .Values.disableLoadBalancer) (not .Values.nodePort) }}
  type: LoadBalancer
  {{- end }}
  {{- if or (and .Values.ingressHost (not .Values.nodePort)) (and .Values.disableLoadBalancer (not .Values.nodePort)) }}
  type: ClusterIP
  {{- end }}
  {{- if .Values.nodePort }}
  type: NodePort
  {{- end }}
{{- if .Values.ingressHost }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: towline-hub
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    {{- if not (hasKey .Values.ingressAnnotations "nginx.ingress.kubernetes.io/backend-protocol") }}
    nginx.ingress.kubernetes.io/backend-protocol: HTTPS
    {{- end }}
    {{- if not (hasKey .Values.ingressAnnotations "nginx.ingress.kubernetes.io/proxy-body-size") }}
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    {{- end }}
    {{- if not (hasKey .Values.ingressAnnotations "nginx.ingress.kubernetes.io/proxy-read-timeout") }}
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    {{- end }}
    {{- if not (hasKey .Values.ingressAnnotations "nginx.ingress.kubernetes.io/proxy-request-buffering") }}
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    {{- end }}
    {{- if not (hasKey .Values.ingressAnnotations "nginx.ingress.kubernetes.io/proxy-send-timeout") }}
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    {{- end }}
    {{- range $key, $value := .Values.ingressAnnotations }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
spec:
  {{- if .Values.ingressClass }}
  ingressClassName: {{ .Values.ingressClass | quote }}
  {{- end }}
  rules:
    - host: {{ .Values.ingressHost | quote }}
      http:
        paths:
          - backend:
              service:
                name: towline-hub
                port:
                  name: https
            path: /
            pathType: Prefix
  tls:
    - hosts: [{{ .Values.ingressHost | quote }}]
      {{- if .Values.tlsSecret }}
      secretName: {{ .Values.tlsSecret | quote }}
      {{- end }}
{{- end }}
{{- if .Values.outerCa }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: towline-hub-outer-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
data:
  ca.crt: {{ .Values.outerCa | quote }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline-hub
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    towline.dev/restart-on: "configmaps,secrets"
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-hub
  strategy:
    {{- if not $databaseSecret }}
    type: Recreate
    {{- else }}
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
    {{- end }}
  template:
    metadata:
      annotations:
        checksum/values: {{ list .Values.outerCa .Values.database .Values.joinToken | toJson | sha256sum | trunc 12 | quote }}
        prometheus.io/port: "9090"
        prometheus.io/scrape: "true"
        {{- if .Values.restartedAt }}
        towline.dev/restarted-at: {{ .Values.restartedAt | quote }}
        {{- end }}
      labels:
        app.kubernetes.io/name: towline-hub
        app.kubernetes.io/part-of: towline
    spec:
      containers:
        - name: hub
          args: [hub]
          env:
            {{- if not (hasKey .Values.env "TOWLINE_DATA_DIR") }}
            - name: TOWLINE_DATA_DIR
              value: /var/lib/towline/data
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_LISTEN") }}
            - name: TOWLINE_LISTEN
              value: ":8443"
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_METRICS_LISTEN") }}
            - name: TOWLINE_METRICS_LISTEN
              value: ":9090"
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_SERVICE") }}
            - name: TOWLINE_SERVICE
              value: towline-hub
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_ADMIN_SECRET") }}
            - name: TOWLINE_ADMIN_SECRET
              value: towline-hub-admin
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_PLANE_IMAGE") }}
            - name: TOWLINE_PLANE_IMAGE
              value: {{ $image | quote }}
            {{- end }}
            {{- if or .Values.url .Values.ingressHost }}
            {{- if not (hasKey .Values.env "TOWLINE_URL") }}
            - name: TOWLINE_URL
              {{- if and .Values.ingressHost (not .Values.url) }}
              value: {{ printf "https://%s" .Values.ingressHost | quote }}
              {{- else }}
              value: {{ trimSuffix "/" .Values.url | quote }}
              {{- end }}
            {{- end }}
            {{- end }}
            {{- if $databaseSecret }}
            {{- if not (hasKey .Values.env "TOWLINE_DATABASE") }}
            - name: TOWLINE_DATABASE
              valueFrom:
                secretKeyRef:
                  name: {{ $databaseSecret | quote }}
                  key: url
                  optional: false
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_HUB_SECRET") }}
            - name: TOWLINE_HUB_SECRET
              valueFrom:
                secretKeyRef:
                  name: {{ $databaseSecret | quote }}
                  key: secret
                  optional: true
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_SEAL_SECRET") }}
            - name: TOWLINE_SEAL_SECRET
              value: towline-hub-seal
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_REPLICA_LISTEN") }}
            - name: TOWLINE_REPLICA_LISTEN
              value: ":8444"
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_REPLICA_IP") }}
            - name: TOWLINE_REPLICA_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_STOP_DELAY") }}
            - name: TOWLINE_STOP_DELAY
              value: "3s"
            {{- end }}
            {{- end }}
            {{- if and .Values.tlsSecret (not .Values.ingressHost) }}
            {{- if not (hasKey .Values.env "TOWLINE_TLS_CERT") }}
            - name: TOWLINE_TLS_CERT
              value: /etc/towline/tls/tls.crt
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_TLS_KEY") }}
            - name: TOWLINE_TLS_KEY
              value: /etc/towline/tls/tls.key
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
              port: metrics
            periodSeconds: 20
            timeoutSeconds: 5
          ports:
            - name: https
              containerPort: 8443
            - name: metrics
              containerPort: 9090
            {{- if $databaseSecret }}
            - name: replicas
              containerPort: 8444
            {{- end }}
          readinessProbe:
            failureThreshold: 3
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests:
              cpu: "100m"
              memory: "128Mi"
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
          startupProbe:
            failureThreshold: 3600
            httpGet:
              path: /livez
              port: metrics
            periodSeconds: 1
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: data
              mountPath: /var/lib/towline
            - name: tmp
              mountPath: /tmp
            {{- if and .Values.tlsSecret (not .Values.ingressHost) }}
            - name: tls
              mountPath: /etc/towline/tls
            {{- end }}
            {{- if .Values.outerCa }}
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
      serviceAccountName: towline-hub
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/name: towline-hub
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      volumes:
        - name: data
          {{- if not $databaseSecret }}
          persistentVolumeClaim:
            claimName: towline-hub
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- if and .Values.tlsSecret (not .Values.ingressHost) }}
        - name: tls
          secret:
            secretName: {{ .Values.tlsSecret | quote }}
        {{- end }}
        {{- if .Values.outerCa }}
        - name: outer-ca
          configMap:
            name: towline-hub-outer-ca
        {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towline-hub
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-hub
    app.kubernetes.io/part-of: towline
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-hub
{{- end }}
{{- end }}
