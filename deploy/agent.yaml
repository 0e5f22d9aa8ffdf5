# The towline agent as a pod. docs/agent.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: towline
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: towline-agent, namespace: towline}
---
# RBAC cannot match a prefix, so it is the agent that keeps to names that start with "towline:".
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: towline-agent}
rules:
  - apiGroups: [""]
    resources: [users, groups, serviceaccounts]
    verbs: [impersonate]
  - apiGroups: [authentication.k8s.io]
    resources:
      - uids
      - userextras/towline.dev/caller
      - userextras/towline.dev/project
      - userextras/towline.dev/ref
      - userextras/towline.dev/job
    verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: towline-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: towline-agent}
subjects: [{kind: ServiceAccount, name: towline-agent, namespace: towline}]
---
# Leave this one out to give the hub's administrator no rights here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: towline-admins}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "towline:admins"}]
---
# Leave this one out, or bind a narrower role, to limit what the hub's addons may do here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: towline-addons}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "towline:addons"}]
---
# The Secret in which the agent keeps its key and certificate.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: towline-agent, namespace: towline}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [towline-agent]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: towline-agent, namespace: towline}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: towline-agent}
subjects: [{kind: ServiceAccount, name: towline-agent, namespace: towline}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: towline-agent, namespace: towline}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: towline-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: towline-agent}
    spec:
      serviceAccountName: towline-agent
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: towline:local
          args: [agent, --no-admin-binding]
          # TOWLINE_JOIN, and any other setting as its variable.
          envFrom:
            - secretRef: {name: towline-settings}
          # Each key is also a file here, for a setting that names one.
          volumeMounts:
            - {name: settings, mountPath: /etc/towline, readOnly: true}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: settings
          secret: {secretName: towline-settings}
