apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {word: {{ .Values.word | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Values.extra }}}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: {{ .Values.password | default "none" | quote }}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: "busybox:local"}]}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: "pre-install,pre-upgrade,pre-rollback"}
spec:
  # The Job succeeds with no pod, so it needs no node.
  completions: 0
  template:
    spec: {restartPolicy: Never, containers: [{name: migrate, image: "busybox:local"}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: smoke-test
  annotations: {helm.sh/hook: test}
spec: {restartPolicy: Never, containers: [{name: test, image: "busybox:local"}]}
