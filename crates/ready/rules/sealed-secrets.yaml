# Sealed Secrets. From its API types and its controller.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # What was sealed for another key, name or namespace has to be sealed again.
  - group: bitnami.com
    kind: SealedSecret
    failed: >-
      status.conditions.exists(c, c.type == 'Synced' && c.status == 'False'
      && c.?message.orValue('').contains('no key could decrypt'))
    ready: status.isTrue('Synced')
