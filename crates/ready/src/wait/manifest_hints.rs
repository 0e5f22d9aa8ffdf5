//! What a manifest says of how its object is to be waited for.

use serde_json::Value;

/// With the value `"false"`, this annotation leaves an object out of a deploy's wait.
pub const WAIT_ANNOTATION: &str = "towline.dev/wait";

/// What a manifest declares about its object's readiness. A deploy waits for the declared state, which may be
/// a suspended one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ManifestHints {
    /// Whether the manifest sets the annotation [`WAIT_ANNOTATION`] to `"false"`.
    pub is_excluded: bool,
    /// Whether the manifest suspends a schedule or a reconciliation. A suspended Job does not count, as it has
    /// yet to do its work.
    pub is_suspended: bool,
    /// Whether the manifest is a Job that Kubernetes deletes once it has ended.
    pub expires: bool,
    /// The UID of the Job that was applied. If that Job is gone, nobody is about to create it.
    pub job_uid: Option<String>,
}

impl ManifestHints {
    /// Reads the hints from a manifest. The caller sets [`Self::job_uid`] once the Job has been applied.
    pub fn from_manifest(manifest: &Value) -> Self {
        let spec = &manifest["spec"];
        let is_job = manifest["kind"].as_str().is_some_and(|kind| kind.ends_with("Job"))
            && manifest["kind"] != "CronJob";
        Self {
            is_excluded: manifest["metadata"]["annotations"][WAIT_ANNOTATION] == "false",
            is_suspended: !is_job && (spec["suspend"] == true || spec["suspended"] == true),
            expires: manifest["apiVersion"] == "batch/v1"
                && is_job
                && spec["ttlSecondsAfterFinished"].is_number(),
            job_uid: None,
        }
    }
}
