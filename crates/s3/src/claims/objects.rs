//! The Kubernetes objects of a claim, with the fields that the controller uses.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use towline_kube::{Metadata, Resource, null_as_default};

pub(super) const API_VERSION: &str = "objectbucket.io/v1alpha1";
pub(super) const CLAIM_KIND: &str = "ObjectBucketClaim";
pub(super) const FINALIZER: &str = "objectbucket.io/finalizer";
/// The label on a claim's ObjectBucket, ConfigMap and Secret. It only narrows the watches, and proves nothing.
pub(super) const LABEL: &str = "bucket-provisioner";

pub(super) type Settings = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Claim {
    pub(super) metadata: Metadata,
    pub(super) spec: ClaimSpec,
    pub(super) status: ClaimStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimSpec {
    pub(super) storage_class_name: String,
    pub(super) bucket_name: String,
    pub(super) generate_bucket_name: String,
    pub(super) object_bucket_name: String,
    #[serde(deserialize_with = "null_as_default")]
    pub(super) additional_config: Settings,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ClaimStatus {
    pub(super) phase: Option<Phase>,
    /// The CRD of another provisioner drops this field.
    pub(super) message: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Phase {
    Pending,
    Bound,
    Released,
    Failed,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ReclaimPolicy {
    Delete,
    /// An unknown policy keeps the data.
    #[default]
    #[serde(other)]
    Retain,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StorageClass {
    pub(super) metadata: Metadata,
    pub(super) provisioner: String,
    pub(super) parameters: Settings,
    pub(super) reclaim_policy: ReclaimPolicy,
}

/// The record of a binding. A claim's owner can edit the claim, but not this cluster-scoped object.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct ObjectBucket {
    pub(super) metadata: Metadata,
    pub(super) spec: BucketSpec,
    pub(super) status: ClaimStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct BucketSpec {
    pub(super) storage_class_name: String,
    pub(super) reclaim_policy: ReclaimPolicy,
    pub(super) claim_ref: Reference,
    pub(super) endpoint: BucketEndpoint,
    pub(super) additional_state: BucketState,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Reference {
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) uid: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct BucketEndpoint {
    pub(super) bucket_host: String,
    pub(super) bucket_port: u16,
    pub(super) bucket_name: String,
    pub(super) region: String,
    pub(super) sub_region: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct BucketState {
    /// The id of the service that has the bucket.
    pub(super) service: String,
    /// The name by which that service knows the cluster, which is empty for its own.
    pub(super) cluster: String,
    /// The StorageClass's parameters at the time of the binding, as JSON. The class may since have gone.
    pub(super) parameters: String,
}

impl Claim {
    pub(super) fn resource() -> Resource {
        Resource::new(API_VERSION, CLAIM_KIND, "objectbucketclaims", true)
    }

    pub(super) fn reference(&self) -> Reference {
        Reference {
            api_version: API_VERSION.to_owned(),
            kind: CLAIM_KIND.to_owned(),
            namespace: self.metadata.namespace.clone().unwrap_or_default(),
            name: self.metadata.name.clone(),
            uid: self.metadata.uid.clone(),
        }
    }
}

impl ObjectBucket {
    pub(super) fn resource() -> Resource {
        Resource::new(API_VERSION, "ObjectBucket", "objectbuckets", false)
    }
}
