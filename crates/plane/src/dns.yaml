apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "towline:coredns"}
rules:
  - {apiGroups: [""], resources: [endpoints, namespaces, pods, services], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "towline:coredns"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "towline:coredns"}
subjects: [{kind: ServiceAccount, name: coredns, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns}
data:
  Corefile: |
    .:1053 {
        errors
        ready
        kubernetes $DOMAIN in-addr.arpa {
            fallthrough in-addr.arpa
        }
        forward . /etc/resolv.conf
        cache 5
    }
---
apiVersion: v1
kind: Service
metadata:
  name: kube-dns
  labels: {k8s-app: kube-dns}
spec:
  clusterIP: "$ADDRESS"
  selector: {k8s-app: kube-dns}
  ports:
    - {name: dns, port: 53, targetPort: 1053, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: 1053, protocol: TCP}
---
# It names no number of replicas, so that whoever scales it is left alone.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: coredns
  annotations: {towline.dev/restart-on: configmaps}
spec:
  selector: {matchLabels: {k8s-app: kube-dns}}
  template:
    metadata: {labels: {k8s-app: kube-dns}}
    spec:
      serviceAccountName: coredns
      priorityClassName: system-cluster-critical
      dnsPolicy: Default
      nodeSelector: {kubernetes.io/os: linux}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: coredns
          image: "$IMAGE"
          args: [-conf, /etc/coredns/Corefile]
          # Through the Service, its first call would hang for 30 s if it came before kube-proxy's rules.
          env: [{name: KUBERNETES_SERVICE_HOST, value: "$API_HOST"}, {name: KUBERNETES_SERVICE_PORT, value: "$API_PORT"}]
          readinessProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 2}
          resources: {requests: {cpu: 20m, memory: 48Mi}}
          # The official program has that capability on its file, and cannot be run without it.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts: [{name: config, mountPath: /etc/coredns}]
      volumes: [{name: config, configMap: {name: coredns}}]
