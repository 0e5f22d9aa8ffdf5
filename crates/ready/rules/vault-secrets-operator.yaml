# Vault Secrets Operator. From its API types and controllers, which retry every error.
# Versions before 1.0 write no conditions.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # lastGeneration stands for observedGeneration. Early VaultPKISecrets have only valid.
  - group: secrets.hashicorp.com
    kind: [VaultStaticSecret, VaultDynamicSecret, VaultPKISecret, HCPVaultSecretsApp]
    ready: >-
      status.?valid.orValue(true) && !['Ready', 'Healthy', 'SecretSynced'].exists(t,
      status.isFalse(t)) && (has(status.lastGeneration)
      ? status.lastGeneration >= metadata.?generation.orValue(1)
      : has(status.valid) || has(status.secretMAC) || status.isTrue('Ready'))
  - group: secrets.hashicorp.com
    kind: [VaultAuth, VaultConnection, HCPAuth, SecretTransformation]
    ready: status.valid == true && !status.isFalse('Ready') && !status.isFalse('Healthy')
    reason: status.error
  # These are read by others, and need not get a status.
  - group: secrets.hashicorp.com
    kind: [VaultAuthGlobal, CSISecrets]
    ready: status.?error.orValue('') == '' && !status.isFalse('Ready')
    reason: status.error
