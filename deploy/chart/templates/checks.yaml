{{- /* This template makes no object. It refuses values with which a part could not work. */}}
{{- if and (has .Values.part (list "hub" "agent")) (gt (int .Values.replicas) 7) }}
{{- fail "a hub or an agent has at most 7 replicas" }}
{{- end }}
{{- if eq .Values.part "hub" }}
{{- $hasDatabase := or .Values.database .Values.databaseSecret }}
{{- if and (gt (int .Values.replicas) 1) (not $hasDatabase) }}
{{- fail "more than one replica needs database or databaseSecret" }}
{{- end }}
{{- if and (or .Values.nodePort .Values.tlsSecret) (not (or .Values.url .Values.ingressHost)) }}
{{- fail "nodePort and tlsSecret need url" }}
{{- end }}
{{- $namespace := .Release.Namespace }}
{{- if and $hasDatabase (lookup "v1" "PersistentVolumeClaim" $namespace "towline-hub") (not (lookup "v1" "Secret" $namespace "towline-hub-seal")) (lookup "apps/v1" "Deployment" $namespace "towline-hub") }}
{{- fail "on a database this hub would start empty; back it up, uninstall it, restore into the database, and install again" }}
{{- end }}
{{- end }}
{{- if eq .Values.part "edge" }}
{{- if and .Values.nodePorts (not .Values.publishAddress) }}
{{- fail "nodePorts needs publishAddress" }}
{{- end }}
{{- if and .Values.nodePorts .Values.loadBalancerClass }}
{{- fail "with nodePorts there is no load balancer, so leave out loadBalancerClass" }}
{{- end }}
{{- if and .Values.proxyProtocol (not .Values.trustedProxies) }}
{{- fail "proxyProtocol needs trustedProxies" }}
{{- end }}
{{- if ne (empty .Values.acmeDnsSecret) (empty .Values.acmeDnsZones) }}
{{- fail "acmeDnsSecret and acmeDnsZones need each other" }}
{{- end }}
{{- end }}
{{- if and (eq .Values.part "balancer") (not .Values.pool) (not .Values.metallbNamespace) }}
{{- fail "the balancer needs a pool, such as --set 'pool={192.168.1.240-192.168.1.250}', or metallbNamespace" }}
{{- end }}
{{- if ne (empty .Values.asn) (empty .Values.peer) }}
{{- fail "asn and peer need each other" }}
{{- end }}
{{- range .Values.peer }}
{{- if regexMatch "password *=" . }}
{{- fail "a password in peer would be kept in plain sight; give password-env=NAME, and envSecret" }}
{{- end }}
{{- if not (regexMatch ", *asn *=" .) }}
{{- fail "each peer is ADDRESS,asn=N; with --set, escape its commas, as in 'peer={10.0.0.1\\,asn=64501}'" }}
{{- end }}
{{- end }}
