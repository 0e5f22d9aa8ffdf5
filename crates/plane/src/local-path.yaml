apiVersion: v1
kind: ServiceAccount
metadata: {name: towline-local-path}
---
# The pods that make and delete a volume's directory run with this account, which has no rights.
apiVersion: v1
kind: ServiceAccount
metadata: {name: towline-local-path-helper}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "towline:local-path"}
rules:
  - {apiGroups: [""], resources: [nodes, persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, update, patch, delete]}
  # When a volume cannot be made on the chosen node, the provisioner hands the claim back to the scheduler.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "towline:local-path"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "towline:local-path"}
subjects: [{kind: ServiceAccount, name: towline-local-path, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "towline:local-path"}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, create, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [towline-local-path], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "towline:local-path"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "towline:local-path"}
subjects: [{kind: ServiceAccount, name: towline-local-path, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: towline-local-path}
data:
  config.json: '{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["$VOLUMES"]}]}'
  # Any user of a pod may write to its volume. On the node, only root can enter the directory above it.
  setup: 'chmod 700 "${VOL_DIR%/*}" && mkdir -p -m 777 "${VOL_DIR}"'
  teardown: 'rm -rf "${VOL_DIR}"'
  helperPod.yaml: |
    apiVersion: v1
    kind: Pod
    metadata: {name: towline-local-path}
    spec:
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      containers: [{name: helper, image: "$HELPER_IMAGE", imagePullPolicy: IfNotPresent}]
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: towline-local
  annotations: {storageclass.kubernetes.io/is-default-class: "$IS_DEFAULT"}
provisioner: towline.dev/local-path
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline-local-path
  annotations: {towline.dev/restart-on: configmaps}
spec:
  # The provisioner elects no leader, so two must never run.
  strategy: {type: Recreate}
  selector: {matchLabels: {k8s-app: towline-local-path}}
  template:
    metadata: {labels: {k8s-app: towline-local-path}}
    spec:
      serviceAccountName: towline-local-path
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: provisioner
          image: "$IMAGE"
          command:
            - local-path-provisioner
            - start
            - --provisioner-name=towline.dev/local-path
            - --namespace=kube-system
            - --configmap-name=towline-local-path
            - --service-account-name=towline-local-path-helper
            - --helper-image=$HELPER_IMAGE
          env: [{name: KUBERNETES_SERVICE_HOST, value: "$API_HOST"}, {name: KUBERNETES_SERVICE_PORT, value: "$API_PORT"}]
          resources: {requests: {cpu: 10m, memory: 32Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
