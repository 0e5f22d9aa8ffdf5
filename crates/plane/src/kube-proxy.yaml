apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-proxy}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "towline:kube-proxy"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:node-proxier"}
subjects: [{kind: ServiceAccount, name: kube-proxy, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "towline:kubelet-certificates"}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:certificates.k8s.io:certificatesigningrequests:selfnodeclient
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-proxy}
data:
  # The size and timeouts of the connection table are left to the machine.
  config.yaml: |
    apiVersion: kubeproxy.config.k8s.io/v1alpha1
    kind: KubeProxyConfiguration
    clientConnection: {kubeconfig: /etc/kube-proxy/kubeconfig}
    clusterCIDR: "$PODS"
    conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: plane
    contexts: [{name: plane, context: {cluster: plane, user: pod}}]
    clusters:
      - name: plane
        cluster: {server: "$SERVER", certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt}
    users: [{name: pod, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-proxy
  annotations: {towline.dev/restart-on: configmaps}
spec:
  selector: {matchLabels: {k8s-app: kube-proxy}}
  template:
    metadata: {labels: {k8s-app: kube-proxy}}
    spec:
      serviceAccountName: kube-proxy
      priorityClassName: system-node-critical
      hostNetwork: true
      tolerations: [{operator: Exists}]
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: kube-proxy
          image: "$IMAGE"
          command: [kube-proxy, --config=/etc/kube-proxy/config.yaml, --hostname-override=$(NODE)]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {privileged: true}
          resources: {requests: {cpu: 20m, memory: 48Mi}}
          volumeMounts:
            - {name: config, mountPath: /etc/kube-proxy}
            - {name: lock, mountPath: /run/xtables.lock}
      volumes:
        - {name: config, configMap: {name: kube-proxy}}
        - {name: lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
