{{- /* Generated from crates/install/src/manifests. Change those, and then run:
       cargo xtask generate */}}
{{- if eq .Values.part "edge" }}
{{- $image := .Values.image | default (print "towline:" .Chart.AppVersion) }}
{{- $clusterScopedName := ternary "towline-edge" (print "towline-edge." .Release.Namespace) (eq .Release.Namespace "towline") }}
{{- $replicas := .Values.replicas | default 2 | int }}
{{- $class := .Values.class | default "towline" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-edge
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towline-edge
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
rules:
  - apiGroups: [""]
    resourceNames: [{{ printf "towline-edge-%s" $class | quote }}, {{ printf "towline-edge-%s.bans" $class | quote }}]
    resources: [secrets]
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resourceNames: [{{ printf "towline-edge-%s" $class | quote }}]
    resources: [leases]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towline-edge
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
roleRef:
  kind: Role
  name: towline-edge
  apiGroup: rbac.authorization.k8s.io
subjects:
  - kind: ServiceAccount
    name: towline-edge
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterScopedName | quote }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
rules:
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, ingressclasses]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps, namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, backendtlspolicies, referencegrants]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses/status, gateways/status, listenersets/status, httproutes/status, grpcroutes/status, tlsroutes/status, tcproutes/status, udproutes/status, backendtlspolicies/status]
    verbs: [patch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses]
    verbs: [create]
  - apiGroups: [edge.towline.dev]
    resources: [edgepolicies]
    verbs: [list, watch]
  - apiGroups: [edge.towline.dev]
    resources: [edgepolicies/status]
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resourceNames: [edgepolicies.edge.towline.dev]
    resources: [customresourcedefinitions]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterScopedName | quote }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
roleRef:
  kind: ClusterRole
  name: {{ $clusterScopedName | quote }}
  apiGroup: rbac.authorization.k8s.io
subjects:
  - kind: ServiceAccount
    name: towline-edge
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ $class | quote }}
  {{- if .Values.defaultClass }}
  annotations:
    ingressclass.kubernetes.io/is-default-class: "true"
  {{- end }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
spec:
  controller: towline.dev/edge
---
apiVersion: v1
kind: Service
metadata:
  name: towline-edge
  namespace: {{ .Release.Namespace | quote }}
  {{- if .Values.serviceAnnotations }}
  annotations:
    {{- range $key, $value := .Values.serviceAnnotations }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
  {{- end }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
spec:
  externalTrafficPolicy: Local
  {{- if .Values.loadBalancerClass }}
  loadBalancerClass: {{ .Values.loadBalancerClass | quote }}
  {{- end }}
  ports:
    - name: http
      {{- if .Values.nodePorts }}
      nodePort: {{ first .Values.nodePorts }}
      {{- end }}
      port: 80
      targetPort: http
    - name: https
      {{- if .Values.nodePorts }}
      nodePort: {{ last .Values.nodePorts }}
      {{- end }}
      port: 443
      targetPort: https
    {{- if .Values.http3 }}
    - name: http3
      {{- if .Values.nodePorts }}
      nodePort: {{ last .Values.nodePorts }}
      {{- end }}
      port: 443
      protocol: UDP
      targetPort: http3
    {{- end }}
    {{- range $key, $value := .Values.tcp }}
    - {name: "tcp-{{ $key }}", port: {{ $key }}, protocol: TCP}
    {{- end }}
    {{- range $key, $value := .Values.udp }}
    - {name: "udp-{{ $key }}", port: {{ $key }}, protocol: UDP}
    {{- end }}
  selector:
    app.kubernetes.io/name: towline-edge
  {{- if not .Values.nodePorts }}
  type: LoadBalancer
  {{- else }}
  type: NodePort
  {{- end }}
{{- if .Values.rules }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: towline-edge-rules
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
data:
  {{- range $key, $value := .Values.rules }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
{{- end }}
{{- if .Values.tcp }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: towline-edge-tcp
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
data:
  {{- range $key, $value := .Values.tcp }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
{{- end }}
{{- if .Values.udp }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: towline-edge-udp
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
data:
  {{- range $key, $value := .Values.udp }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline-edge
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    towline.dev/restart-on: "configmaps,secrets"
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-edge
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      annotations:
        checksum/values: {{ list .Values.rules | toJson | sha256sum | trunc 12 | quote }}
        prometheus.io/port: "9090"
        prometheus.io/scrape: "true"
        {{- if .Values.restartedAt }}
        towline.dev/restarted-at: {{ .Values.restartedAt | quote }}
        {{- end }}
      labels:
        app.kubernetes.io/name: towline-edge
        app.kubernetes.io/part-of: towline
    spec:
      containers:
        - name: edge
          args: [edge]
          env:
            {{- if not (hasKey .Values.env "TOWLINE_CLASS") }}
            - name: TOWLINE_CLASS
              value: {{ $class | quote }}
            {{- end }}
            {{- if .Values.defaultClass }}
            {{- if not (hasKey .Values.env "TOWLINE_DEFAULT_CLASS") }}
            - name: TOWLINE_DEFAULT_CLASS
              value: "true"
            {{- end }}
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_HTTP") }}
            - name: TOWLINE_HTTP
              value: "[::]:8080"
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_HTTPS") }}
            - name: TOWLINE_HTTPS
              value: "[::]:8443"
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_GATEWAY_PODS") }}
            - name: TOWLINE_GATEWAY_PODS
              value: towline-edge
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_HEALTH_LISTEN") }}
            - name: TOWLINE_HEALTH_LISTEN
              value: ":9090"
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_DRAIN_DELAY") }}
            - name: TOWLINE_DRAIN_DELAY
              value: "5s"
            {{- end }}
            {{- if not .Values.publishAddress }}
            {{- if not (hasKey .Values.env "TOWLINE_PUBLISH_SERVICE") }}
            - name: TOWLINE_PUBLISH_SERVICE
              value: {{ printf "%s/towline-edge" .Release.Namespace | quote }}
            {{- end }}
            {{- else }}
            {{- if not (hasKey .Values.env "TOWLINE_PUBLISH_ADDRESS") }}
            - name: TOWLINE_PUBLISH_ADDRESS
              value: {{ join "," .Values.publishAddress | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.settingsNamespace }}
            {{- if not (hasKey .Values.env "TOWLINE_SETTINGS_NAMESPACE") }}
            - name: TOWLINE_SETTINGS_NAMESPACE
              value: {{ .Values.settingsNamespace | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.nginxConfigmap }}
            {{- if not (hasKey .Values.env "TOWLINE_NGINX_CONFIGMAP") }}
            - name: TOWLINE_NGINX_CONFIGMAP
              value: {{ .Values.nginxConfigmap | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.defaultCertificate }}
            {{- if not (hasKey .Values.env "TOWLINE_DEFAULT_CERTIFICATE") }}
            - name: TOWLINE_DEFAULT_CERTIFICATE
              value: {{ .Values.defaultCertificate | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.acmeDirectory }}
            {{- if not (hasKey .Values.env "TOWLINE_ACME_DIRECTORY") }}
            - name: TOWLINE_ACME_DIRECTORY
              value: {{ .Values.acmeDirectory | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.acmeEmail }}
            {{- if not (hasKey .Values.env "TOWLINE_ACME_EMAIL") }}
            - name: TOWLINE_ACME_EMAIL
              value: {{ .Values.acmeEmail | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.trustedProxies }}
            {{- if not (hasKey .Values.env "TOWLINE_TRUSTED_PROXIES") }}
            - name: TOWLINE_TRUSTED_PROXIES
              value: {{ join "," .Values.trustedProxies | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.proxyProtocol }}
            {{- if not (hasKey .Values.env "TOWLINE_PROXY_PROTOCOL") }}
            - name: TOWLINE_PROXY_PROTOCOL
              value: "true"
            {{- end }}
            {{- end }}
            {{- if .Values.http3 }}
            {{- if not (hasKey .Values.env "TOWLINE_HTTP3") }}
            - name: TOWLINE_HTTP3
              value: "true"
            {{- end }}
            {{- end }}
            {{- if .Values.tcp }}
            {{- if not (hasKey .Values.env "TOWLINE_TCP_SERVICES_CONFIGMAP") }}
            - name: TOWLINE_TCP_SERVICES_CONFIGMAP
              value: {{ printf "%s/towline-edge-tcp" .Release.Namespace | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.udp }}
            {{- if not (hasKey .Values.env "TOWLINE_UDP_SERVICES_CONFIGMAP") }}
            - name: TOWLINE_UDP_SERVICES_CONFIGMAP
              value: {{ printf "%s/towline-edge-udp" .Release.Namespace | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.accessLog }}
            {{- if not (hasKey .Values.env "TOWLINE_ACCESS_LOG") }}
            - name: TOWLINE_ACCESS_LOG
              value: "-"
            {{- end }}
            {{- end }}
            {{- if .Values.rules }}
            {{- if not (hasKey .Values.env "TOWLINE_RULES") }}
            - name: TOWLINE_RULES
              value: /etc/towline/rules
            {{- end }}
            {{- end }}
            {{- if .Values.redisSecret }}
            {{- if not (hasKey .Values.env "TOWLINE_REDIS") }}
            - name: TOWLINE_REDIS
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.redisSecret | quote }}
                  key: url
                  optional: false
            {{- end }}
            {{- end }}
            {{- if .Values.geoipClaim }}
            {{- if not (hasKey .Values.env "TOWLINE_GEOIP") }}
            - name: TOWLINE_GEOIP
              value: /etc/towline/geoip
            {{- end }}
            {{- end }}
            {{- if .Values.listRefresh }}
            {{- if not (hasKey .Values.env "TOWLINE_LIST_REFRESH") }}
            - name: TOWLINE_LIST_REFRESH
              value: {{ .Values.listRefresh | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.dnsResolvers }}
            {{- if not (hasKey .Values.env "TOWLINE_DNS_RESOLVERS") }}
            - name: TOWLINE_DNS_RESOLVERS
              value: {{ join "," .Values.dnsResolvers | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.acmeDnsZones }}
            {{- if not (hasKey .Values.env "TOWLINE_ACME_DNS_ZONES") }}
            - name: TOWLINE_ACME_DNS_ZONES
              value: {{ join "," .Values.acmeDnsZones | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.acmeDnsWait }}
            {{- if not (hasKey .Values.env "TOWLINE_ACME_DNS_WAIT") }}
            - name: TOWLINE_ACME_DNS_WAIT
              value: {{ .Values.acmeDnsWait | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.otlpEndpoint }}
            {{- if not (hasKey .Values.env "TOWLINE_OTLP_ENDPOINT") }}
            - name: TOWLINE_OTLP_ENDPOINT
              value: {{ .Values.otlpEndpoint | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.otlpServiceName }}
            {{- if not (hasKey .Values.env "TOWLINE_OTLP_SERVICE_NAME") }}
            - name: TOWLINE_OTLP_SERVICE_NAME
              value: {{ .Values.otlpServiceName | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.crowdsecSecret }}
            {{- if not (hasKey .Values.env "TOWLINE_CROWDSEC") }}
            - name: TOWLINE_CROWDSEC
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.crowdsecSecret | quote }}
                  key: url
                  optional: false
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_CROWDSEC_KEY") }}
            - name: TOWLINE_CROWDSEC_KEY
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.crowdsecSecret | quote }}
                  key: key
                  optional: false
            {{- end }}
            {{- end }}
            {{- if .Values.acmeDnsSecret }}
            {{- if not (hasKey .Values.env "TOWLINE_ACME_DNS_PROVIDER") }}
            - name: TOWLINE_ACME_DNS_PROVIDER
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.acmeDnsSecret | quote }}
                  key: provider
                  optional: false
            {{- end }}
            {{- if not (hasKey .Values.env "TOWLINE_ACME_DNS_KEY") }}
            - name: TOWLINE_ACME_DNS_KEY
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.acmeDnsSecret | quote }}
                  key: key
                  optional: true
            {{- end }}
            {{- end }}
            {{- if .Values.otlpSecret }}
            {{- if not (hasKey .Values.env "TOWLINE_OTLP_HEADERS") }}
            - name: TOWLINE_OTLP_HEADERS
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.otlpSecret | quote }}
                  key: headers
                  optional: false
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
            - name: http
              containerPort: 8080
            - name: https
              containerPort: 8443
            - name: metrics
              containerPort: 9090
            {{- if .Values.http3 }}
            - name: http3
              containerPort: 8443
              protocol: UDP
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
              {{- if not .Values.rules }}
              memory: "64Mi"
              {{- else }}
              memory: "128Mi"
              {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if or .Values.rules .Values.geoipClaim }}
          volumeMounts:
            {{- if .Values.rules }}
            - name: rules
              mountPath: /etc/towline/rules
            {{- end }}
            {{- if .Values.geoipClaim }}
            - name: geoip
              mountPath: /etc/towline/geoip
            {{- end }}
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
        {{- if or .Values.tcp .Values.udp }}
        sysctls:
          - name: net.ipv4.ip_unprivileged_port_start
            value: "0"
        {{- end }}
      serviceAccountName: towline-edge
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/name: towline-edge
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
      {{- if or .Values.rules .Values.geoipClaim }}
      volumes:
        {{- if .Values.rules }}
        - name: rules
          configMap:
            name: towline-edge-rules
        {{- end }}
        {{- if .Values.geoipClaim }}
        - name: geoip
          persistentVolumeClaim:
            claimName: {{ .Values.geoipClaim | quote }}
            readOnly: true
        {{- end }}
      {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towline-edge
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: towline-edge
    app.kubernetes.io/part-of: towline
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-edge
{{- end }}
{{- end }}
