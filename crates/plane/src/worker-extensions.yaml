apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "towline:worker-extensions"}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods, persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "towline:worker-extensions"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "towline:worker-extensions"}
subjects: $SUBJECTS
