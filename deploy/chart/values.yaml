# Each value is the flag of `towline install` that has its name. See docs/guides/install.md.

# hub, agent, edge or balancer. One release holds one part.
part: ""

# Every part
image: "" # by default towline:VERSION
imagePullSecret: ""
replicas: null # by default 2 for the edge, and otherwise 1; the balancer runs on every node
env: {}
envSecret: ""
nodeSelector: {}
restartedAt: "" # any change replaces the pods

# The hub and the agent
clusterDomain: ""
outerCa: "" # PEM; use --set-file

# The hub and the edge
serviceAnnotations: {}

# The edge and the balancer
class: "" # for the edge, by default towline
defaultClass: false

# The hub
url: ""
tlsSecret: ""
ingressHost: ""
ingressClass: ""
ingressAnnotations: {}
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

# The edge
settingsNamespace: ""
nginxConfigmap: ""
defaultCertificate: ""
acmeDirectory: ""
acmeEmail: ""
trustedProxies: []
proxyProtocol: false
http3: false
tcp: {} # NAMESPACE/SERVICE:PORT by the port to listen on
udp: {}
accessLog: false
rules: {} # the text of each SecLang file, by its name; use --set-file 'rules.NAME\.conf=FILE'
redisSecret: ""
geoipClaim: ""
listRefresh: "" # by default 1h
dnsResolvers: []
crowdsecSecret: "" # its keys are url and key
acmeDnsSecret: "" # its keys are provider and key
acmeDnsZones: [] # each item is DOMAIN=NAMESPACE
acmeDnsWait: "" # by default 1m
otlpEndpoint: ""
otlpSecret: "" # its key is headers
otlpServiceName: ""
loadBalancerClass: ""
nodePorts: null # a list of two: HTTP and HTTPS
publishAddress: []

# The balancer
pool: [] # each item is [NAME=]RANGE,...
interface: []
metallbNamespace: "" # its CRDs must exist; see deploy/crds/metallb.json
asn: 0
peer: [] # each item is ADDRESS,asn=N[,OPTION...]
announce: [] # each item is POOL=layer2 or POOL=bgp
ignoreExcludeLabel: false
healthPort: 0 # by default 9472
