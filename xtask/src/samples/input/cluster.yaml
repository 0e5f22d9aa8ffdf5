apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: balancer}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: banner}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: blog}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: catalog}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: ingress}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: web}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: prices, namespace: shop}, data: {tea: "3"}}
  - {apiVersion: v1, kind: Secret, metadata: {name: login, namespace: shop}, stringData: {password: tiger-lily}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: admin, namespace: shop}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: shop-admin}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
    subjects: [{kind: ServiceAccount, name: admin, namespace: shop}]
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, provisioner: example.com/none}
  # This is the oldest Ingress. It is later edited to name the host that the namespace shop owns.
  - apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {name: site, namespace: blog, annotations: {towline.dev/redirect: "https://blog.example/"}}
    spec:
      ingressClassName: towline
      rules:
        - host: blog.test
          http: &everything
            paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]
  - apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {name: site, namespace: shop, annotations: {towline.dev/redirect: "https://shop.example/"}}
    spec: {ingressClassName: towline, rules: [{host: shop.test, http: *everything}]}
  - apiVersion: networking.k8s.io/v1
    kind: Ingress
    metadata: {name: secure, namespace: shop, annotations: {towline.dev/acme: "true"}}
    spec: {ingressClassName: towline, rules: [{host: secure.test, http: *everything}]}
