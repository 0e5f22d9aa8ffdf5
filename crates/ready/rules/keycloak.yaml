# The Keycloak operator. From its status classes and controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  - group: k8s.keycloak.org
    kind: Keycloak
    ready: status.isTrue('Ready') && !status.isTrue('HasErrors') && !status.isTrue('RollingUpdate')
  # HasErrors is also true while it waits for the server, and after one pod of its job has failed.
  - group: k8s.keycloak.org
    kind: KeycloakRealmImport
    ready: status.isTrue('Done') && !status.isTrue('HasErrors')
