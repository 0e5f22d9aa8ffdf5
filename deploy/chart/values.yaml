# Each value is the flag of `towline install` that has its name. See docs/guides/install.md.

# hub or agent. One release holds one part.
part: ""

# Both parts
image: "" # by default towline:VERSION
imagePullSecret: ""
replicas: 1
clusterDomain: ""
outerCa: "" # PEM; use --set-file
env: {}
envSecret: ""
nodeSelector: {}
restartedAt: "" # any change replaces the pods

# The hub
url: ""
tlsSecret: ""
ingressHost: ""
ingressClass: ""
ingressAnnotations: {}
serviceAnnotations: {}
disableLoadBalancer: false
nodePort: 0
dbVolumeSize: "" # by default 5Gi
storageClass: ""
database: "" # a postgres:// URL; use --set-file
databaseSecret: ""

# The agent
joinToken: "" # from `towline cluster add`; use --set-file
hub: ""
noAdminBinding: false
allowGroups: null # a list
