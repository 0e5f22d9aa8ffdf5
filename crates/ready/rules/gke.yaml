# Google Kubernetes Engine's certificates and load balancer settings. From their API types and
# controllers.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # ProvisioningFailed and a domain's FailedNotVisible are tried again.
  - group: networking.gke.io
    kind: ManagedCertificate
    failed: status.certificateStatus == 'ProvisioningFailedPermanently'
    ready: >-
      status.certificateStatus == 'Active'
      && status.?domainStatus.orValue([]).all(d, d.status == 'Active')
      && (size(status.?domainStatus.orValue([])) == 0
        || spec.?domains.orValue([]).all(n, status.domainStatus.exists(d, d.domain == n)))
    reason: >-
      ([status.certificateStatus]
        + status.?domainStatus.orValue([]).filter(d,
          d.status != 'Active').map(d,
          d.domain + ' is ' + d.status)).join('; ')
  - group: networking.gke.io
    kind: FrontendConfig
    ready: true
  - group: cloud.google.com
    kind: BackendConfig
    ready: true
