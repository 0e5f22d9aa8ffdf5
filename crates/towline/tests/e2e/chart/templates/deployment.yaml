apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
spec:
  selector:
    matchLabels: {app: greeter}
  template:
    metadata:
      labels: {app: greeter}
    spec:
      terminationGracePeriodSeconds: 0
      {{- with .Values.gate }}
      nodeSelector: { {{- . }}: open}
      {{- end }}
      containers:
        - name: greeter
          image: busybox:local
          args: [-c, "exec sleep 3600"]
          env: [{name: GREETING, value: {{ .Values.greeting | quote }}}]
