apiVersion: v1
kind: ServiceAccount
metadata: {name: towline-flannel}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "towline:flannel"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "towline:flannel"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "towline:flannel"}
subjects: [{kind: ServiceAccount, name: towline-flannel, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: towline-flannel}
data:
  net-conf.json: '{"Network": "$PODS", "Backend": {"Type": "vxlan"}}'
  # Flannel's own CNI plugin only passes the subnet and the MTU on to the standard plugins. Writing those
  # two values into the configuration saves an image, and installs no program on the node.
  start.sh: |
    set -eu
    configure() {
      until [ -s /tmp/subnet.env ]; do sleep 0.1; done
      . /tmp/subnet.env
      cat >"$CNI_CONFIG.partial" <<END
    {"cniVersion": "1.0.0", "name": "towline", "plugins": [
      {"type": "bridge", "bridge": "$BRIDGE", "mtu": ${FLANNEL_MTU},
       "isDefaultGateway": true, "forceAddress": true, "hairpinMode": true,
       "ipam": {"type": "host-local", "subnet": "${FLANNEL_SUBNET%.*}.0/24", "dataDir": "$NETWORK_STATE"}},
      {"type": "portmap", "capabilities": {"portMappings": true}}]}
    END
      mv "$CNI_CONFIG.partial" "$CNI_CONFIG"
      touch /tmp/configured
    }
    configure &
    exec /opt/bin/flanneld --kube-subnet-mgr --ip-masq --iface="${NODE_IP}" --subnet-file=/tmp/subnet.env
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: towline-flannel
  annotations: {towline.dev/restart-on: configmaps}
spec:
  selector: {matchLabels: {k8s-app: towline-flannel}}
  template:
    metadata: {labels: {k8s-app: towline-flannel}}
    spec:
      serviceAccountName: towline-flannel
      priorityClassName: system-node-critical
      hostNetwork: true
      tolerations: [{operator: Exists}]
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: "$OWN_NETWORK_LABEL", operator: DoesNotExist}]}]
      containers:
        - name: flannel
          image: "$IMAGE"
          command: [sh, /etc/kube-flannel/start.sh]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            # With the API server's own address, Flannel does not wait for kube-proxy.
            - {name: KUBERNETES_SERVICE_HOST, value: "$API_HOST"}
            - {name: KUBERNETES_SERVICE_PORT, value: "$API_PORT"}
          startupProbe: {exec: {command: [test, -e, /tmp/configured]}, periodSeconds: 2, failureThreshold: 150}
          resources: {requests: {cpu: 20m, memory: 48Mi}}
          securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}
          volumeMounts:
            - {name: config, mountPath: /etc/kube-flannel}
            - {name: cni, mountPath: /etc/cni/net.d}
            - {name: state, mountPath: "$NETWORK_STATE"}
            - {name: lock, mountPath: /run/xtables.lock}
      volumes:
        - {name: config, configMap: {name: towline-flannel}}
        - {name: cni, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
        # This directory tells the node that Flannel has run since the last boot.
        - {name: state, hostPath: {path: "$NETWORK_STATE", type: DirectoryOrCreate}}
        - {name: lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
