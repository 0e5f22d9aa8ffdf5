# Traefik Proxy. From its CRDs, none of which has a status. Version 2 began with another group.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: traefik.io
    kind: &kinds [IngressRoute, IngressRouteTCP, IngressRouteUDP, Middleware, MiddlewareTCP,
      ServersTransport, ServersTransportTCP, TLSOption, TLSStore, TraefikService]
    ready: true
  - group: traefik.containo.us
    kind: *kinds
    ready: true
