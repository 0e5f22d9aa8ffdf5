{{- /* This template makes no object. It refuses values with which a hub could not work. */}}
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
