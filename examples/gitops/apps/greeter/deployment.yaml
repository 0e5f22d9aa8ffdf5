apiVersion: apps/v1
kind: Deployment
metadata:
  name: greeter
spec:
  replicas: 1
  selector:
    matchLabels: {app: greeter}
  template:
    metadata:
      labels: {app: greeter}
    spec:
      containers:
        - name: server
          image: busybox:1.36
          command: [httpd, -f, -p, "8080", -h, /pages]
          readinessProbe:
            httpGet: {port: 8080}
          volumeMounts:
            - {name: pages, mountPath: /pages}
      volumes:
        - name: pages
          configMap: {name: greeter}
