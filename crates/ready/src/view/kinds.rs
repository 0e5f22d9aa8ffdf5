//! The fields of built-in kinds that decide or explain readiness.

use serde_json::Value;

use super::{FromJson, Items, views};

views! {
    /// The fields that objects of every kind have.
    Object {
        api_version: &'a str = "apiVersion",
        kind: &'a str = "kind",
        name: &'a str = "metadata" / "name",
        namespace: Option<&'a str> = "metadata" / "namespace",
        uid: &'a str = "metadata" / "uid",
        generation: i64 = "metadata" / "generation",
        creation_timestamp: &'a str = "metadata" / "creationTimestamp",
        deletion_timestamp: &'a Value = "metadata" / "deletionTimestamp",
        labels: &'a Value = "metadata" / "labels",
        annotations: &'a Value = "metadata" / "annotations",
        finalizers: Items<'a, &'a str> = "metadata" / "finalizers",
        owner_references: Items<'a, OwnerReference<'a>> = "metadata" / "ownerReferences",
    }

    /// One of an object's owners.
    OwnerReference {
        uid: Option<&'a str> = "uid",
        is_controller: bool = "controller",
    }

    /// A Deployment, StatefulSet, ReplicaSet or ReplicationController, or the spec of a DaemonSet.
    Workload {
        desired_replicas: Option<i64> = "spec" / "replicas",
        is_paused: bool = "spec" / "paused",
        selector: &'a Value = "spec" / "selector",
        match_labels: &'a Value = "spec" / "selector" / "matchLabels",
        update_strategy: &'a str = "spec" / "updateStrategy" / "type",
        partition: i64 = "spec" / "updateStrategy" / "rollingUpdate" / "partition",
        replicas: i64 = "status" / "replicas",
        ready_replicas: i64 = "status" / "readyReplicas",
        updated_replicas: i64 = "status" / "updatedReplicas",
        available_replicas: Option<i64> = "status" / "availableReplicas",
        current_revision: &'a Value = "status" / "currentRevision",
        update_revision: &'a Value = "status" / "updateRevision",
    }

    /// The status of a DaemonSet.
    DaemonSet {
        desired_number_scheduled: i64 = "status" / "desiredNumberScheduled",
        updated_number_scheduled: i64 = "status" / "updatedNumberScheduled",
        number_available: i64 = "status" / "numberAvailable",
    }

    /// A Job, or the spec of a CronJob.
    Job {
        is_suspended: bool = "spec" / "suspend",
        ttl_seconds_after_finished: &'a Value = "spec" / "ttlSecondsAfterFinished",
        active: i64 = "status" / "active",
        succeeded: i64 = "status" / "succeeded",
        failed: i64 = "status" / "failed",
    }

    /// A Pod.
    Pod {
        scheduling_gates: Items<'a, &'a Value> = "spec" / "schedulingGates",
        volumes: Items<'a, Volume<'a>> = "spec" / "volumes",
        status: &'a Value = "status",
        phase: &'a str = "status" / "phase",
        init_containers: Items<'a, ContainerStatus<'a>> = "status" / "initContainerStatuses",
        containers: Items<'a, ContainerStatus<'a>> = "status" / "containerStatuses",
    }

    /// One of a Pod's volumes.
    Volume {
        name: &'a str = "name",
        claim_name: Option<&'a str> = "persistentVolumeClaim" / "claimName",
        ephemeral: &'a Value = "ephemeral",
    }

    /// The status of one of a Pod's containers.
    ContainerStatus {
        name: &'a str = "name",
        is_ready: bool = "ready",
        restart_count: i64 = "restartCount",
        waiting: Option<ContainerState<'a>> = "state" / "waiting",
        terminated: Option<ContainerState<'a>> = "state" / "terminated",
        last_terminated: Option<ContainerState<'a>> = "lastState" / "terminated",
    }

    /// Why a container is waiting, or how it ended.
    ContainerState {
        reason: &'a str = "reason",
        exit_code: &'a Value = "exitCode",
    }

    /// A Service, or the status of an Ingress.
    Service {
        service_type: &'a str = "spec" / "type",
        selector: &'a Value = "spec" / "selector",
        load_balancer_ingress: Items<'a, LoadBalancerIngress<'a>> = "status" / "loadBalancer" / "ingress",
    }

    /// One address of a load balancer.
    LoadBalancerIngress {
        ip: &'a str = "ip",
        hostname: &'a str = "hostname",
    }

    /// An Endpoints object.
    Endpoints {
        subsets: Items<'a, EndpointSubset<'a>> = "subsets",
    }

    /// The addresses of an Endpoints object that share their ports.
    EndpointSubset {
        addresses: Items<'a, EndpointAddress<'a>> = "addresses",
        not_ready_addresses: Items<'a, EndpointAddress<'a>> = "notReadyAddresses",
    }

    /// One address of an Endpoints object.
    EndpointAddress {
        ip: &'a str = "ip",
    }

    /// An EndpointSlice.
    EndpointSlice {
        service_name: &'a str = "metadata" / "labels" / "kubernetes.io/service-name",
        endpoints: Items<'a, Endpoint<'a>> = "endpoints",
    }

    /// One endpoint of an EndpointSlice.
    Endpoint {
        addresses: Items<'a, &'a str> = "addresses",
    }

    /// A PersistentVolumeClaim.
    PersistentVolumeClaim {
        selected_node: Option<&'a str> = "metadata" / "annotations" / "volume.kubernetes.io/selected-node",
        storage_class_name: &'a str = "spec" / "storageClassName",
        volume_name: &'a str = "spec" / "volumeName",
        phase: &'a str = "status" / "phase",
    }

    /// A StorageClass.
    StorageClass {
        volume_binding_mode: &'a str = "volumeBindingMode",
    }

    /// A Namespace.
    Namespace {
        phase: &'a str = "status" / "phase",
    }

    /// A Node.
    Node {
        is_unschedulable: bool = "spec" / "unschedulable",
    }

    /// A HorizontalPodAutoscaler. Version 1 has its conditions in an annotation, as JSON.
    HorizontalPodAutoscaler {
        annotated_conditions: &'a str = "metadata" / "annotations" / "autoscaling.alpha.kubernetes.io/conditions",
        conditions: &'a Value = "status" / "conditions",
    }

    /// A PodDisruptionBudget.
    PodDisruptionBudget {
        current_healthy: i64 = "status" / "currentHealthy",
        desired_healthy: i64 = "status" / "desiredHealthy",
    }

    /// A ResourceQuota.
    ResourceQuota {
        hard: &'a Value = "status" / "hard",
        used: &'a Value = "status" / "used",
    }

    /// An Event. Old and new reporters fill different fields.
    Event {
        event_type: &'a str = "type",
        reason: &'a str = "reason",
        message: &'a str = "message",
        involved_uid: Option<&'a str> = "involvedObject" / "uid",
        source_component: &'a str = "source" / "component",
        reporting_component: &'a str = "reportingComponent",
        count: i64 = "count",
        series_count: i64 = "series" / "count",
        last_observed_time: &'a str = "series" / "lastObservedTime",
        last_timestamp: &'a str = "lastTimestamp",
        event_time: &'a str = "eventTime",
    }

    /// The answer to a list request.
    ObjectList {
        items: Items<'a, &'a Value> = "items",
    }

    /// What discovery says of one group and version.
    ApiResourceList {
        resources: Items<'a, Named<'a>> = "resources",
    }

    /// An entry of which only the name matters.
    Named {
        name: &'a str = "name",
    }

    /// The OpenAPI document of one group and version.
    OpenApiDocument {
        schemas: &'a Value = "components" / "schemas",
    }

    /// The OpenAPI schema of one type.
    Schema {
        kinds: Items<'a, GroupKind<'a>> = "x-kubernetes-group-version-kind",
        status: &'a Value = "properties" / "status",
    }

    /// A kind that a schema describes.
    GroupKind {
        group: &'a str = "group",
        kind: &'a str = "kind",
    }
}

impl<'a> Object<'a> {
    /// Returns the UID of the object's controller.
    pub(crate) fn controller(self) -> Option<&'a str> {
        self.owner_references().find(|owner| owner.is_controller())?.uid()
    }
}
