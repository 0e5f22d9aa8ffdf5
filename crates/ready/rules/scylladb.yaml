# The ScyllaDB operator. From its API types.
apiVersion: towline.dev/v1
kind: ReadinessRules
rules:
  # Older operators report on the racks alone.
  - group: scylla.scylladb.com
    kind: ScyllaCluster
    ready: >-
      (has(status.conditions) ? status.isTrue('Available') : size(status.racks) > 0)
      && !status.isTrue('Progressing') && !status.isTrue('Degraded') && !has(status.upgrade)
      && status.?racks.orValue({}).map(k,
        status.racks[k]).all(r,
        !r.?stale.orValue(false) && r.readyMembers == r.members
          && r.?updatedMembers.orValue(r.members) == r.members)
      && (!has(spec.datacenter)
        || spec.datacenter.racks.all(r, status.racks[r.name].members == r.members))
  - group: scylla.scylladb.com
    kind:
      - ScyllaDBDatacenter
      - NodeConfig
      - RemoteKubernetesCluster
      - ScyllaDBCluster
      - ScyllaDBMonitoring
    ready: status.isTrue('Available') && !status.isTrue('Progressing') && !status.isTrue('Degraded')
