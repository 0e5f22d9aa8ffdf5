//! How a Plane is validated and shown.

use serde::Deserialize;
use serde_json::Value;

use super::{KubernetesVersion, Networks, Plane, QUOTA_BYTES, status};
use crate::objects::validation::{require_maps, require_unit};
use crate::objects::{Dependency, Kind, Metadata, Resource, Review, Table, ValidationError};
use crate::{Image, MAX_LABELS, ObjectName, Period};

const MAX_EXTENSIONS: usize = 8;
const MAX_SCHEDULES: usize = 16;
const MAX_HISTORY: Period = Period::from_secs(90 * 86_400);

impl Resource for Plane {
    type Status = status::PlaneStatus;

    const NAME: &str = "plane";
    const PLURAL: &str = "planes";
    const SPEC_IS_OPTIONAL: bool = true;
    const HAS_FINALIZER: bool = true;
    const IN_USE_ADVICE: &str = "take it out of that plane's spec first";

    fn validate_json(object: &Value) -> Result<(), ValidationError> {
        for field in ["networks", "kubernetes", "images", "addons", "hibernation", "backup"] {
            require_maps(object, &[&["spec", field]])?;
        }
        for field in ["featureGates", "runtimeConfig", "admissionPlugins", "auditPolicy"] {
            require_maps(object, &[&["spec", "kubernetes", field]])?;
        }
        require_unit(object, &["spec", "lifetime"])?;
        require_unit(object, &["spec", "hibernation", "idle"])?;
        require_unit(object, &["spec", "backup", "history"])?;
        if object["spec"]["version"].is_number() {
            let problem = "put it in quotes, since as a number 1.30 is 1.3";
            return Err(ValidationError::at(&["spec", "version"], problem));
        }
        Ok(())
    }

    fn validate(&self, metadata: &Metadata) -> Result<(), ValidationError> {
        Self::check_name(metadata.name.as_str())
            .map_err(|problem| ValidationError::at(&["metadata", "name"], problem))?;
        if metadata.labels.as_ref().is_some_and(|labels| labels.len() > MAX_LABELS) {
            let problem = format!("a cluster has at most {MAX_LABELS}");
            return Err(ValidationError::at(&["metadata", "labels"], problem));
        }
        self.check(&["spec"])
    }

    fn dependencies(&self) -> Vec<Dependency<'_>> {
        let names = self.extensions.iter().map(|extension| extension.name.as_str());
        names
            .map(|name| Dependency {
                kind: Kind::Extension,
                name,
                field: "extensions",
                is_required: false,
            })
            .collect()
    }

    fn review(&self, name: &ObjectName, review: &Review<'_>) -> Vec<ValidationError> {
        Vec::from_iter(review.previous(name).and_then(|old| self.check_change(old).err()))
    }

    fn table(objects: &[Value]) -> Table {
        let statuses =
            objects.iter().filter_map(|plane| Self::Status::deserialize(&plane["status"]).ok());
        Self::Status::table(&Vec::from_iter(statuses))
    }
}

impl Plane {
    /// Validates a spec that is at the path `parent` of its object.
    pub(in crate::objects) fn check(&self, parent: &[&str]) -> Result<(), ValidationError> {
        let invalid = |path: &[&str], message: &str| {
            Err(ValidationError::at(&[parent, path].concat(), message))
        };
        let Networks { pods, services } = self.networks;
        if let Some(Err(problem)) = self.version.map(KubernetesVersion::check_supported) {
            return invalid(&["version"], &problem.to_string());
        }
        if self.hosted.is_some() && self.version.is_some_and(|version| version.patch.is_none()) {
            return invalid(
                &["version"],
                "a hosted plane's names its images, so give all three numbers, as in 1.34.3",
            );
        }
        if pods.overlaps(services) {
            return invalid(
                &["networks"],
                &format!("that of pods, {pods}, overlaps that of services, {services}"),
            );
        }
        if !(8..=23).contains(&pods.0.prefix_len()) {
            return invalid(
                &["networks", "pods"],
                "it must be from /8 to /23, since each node gets a /24",
            );
        }
        if !(12..=27).contains(&services.0.prefix_len()) {
            return invalid(&["networks", "services"], "it must be from /12 to /27");
        }
        if self.images.mirror.as_ref().is_some_and(|mirror| {
            format!("{mirror}/etcd").parse::<Image>().is_err() || mirror.is_empty()
        }) {
            return invalid(&["images", "mirror"], "write it as HOST or HOST/PATH");
        }
        if self.quota.as_ref().is_some_and(|quota| !QUOTA_BYTES.contains(&quota.bytes())) {
            return invalid(&["quota"], "it must be from 16Mi to 8Gi");
        }
        if self.hosted.as_ref().is_some_and(|hosted| self.quota_bytes() > hosted.largest_quota()) {
            return invalid(
                &["quota"],
                "a restore and a defragmentation need three times that, and 256Mi; raise hosted.volumeSize",
            );
        }
        self.kubernetes.check(&[parent, &["kubernetes"]].concat(), self.hosted.is_none())?;
        if let Some(hosted) = &self.hosted {
            hosted.resources.check(&[parent, &["hosted", "resources"]].concat())?;
        }
        let etcd_tag = self.images.etcd.as_ref().and_then(|image| image.as_str().rsplit_once(':'));
        let is_too_old = |(_, tag): (_, &str)| {
            let number: Vec<u32> = tag
                .trim_start_matches('v')
                .split(['.', '-'])
                .map_while(|part| part.parse().ok())
                .collect();
            (vec![3, 0]..vec![3, 5, 13]).contains(&number) && number.len() > 2
        };
        if self.is_highly_available() && etcd_tag.is_some_and(is_too_old) {
            return invalid(&["images", "etcd"], "high availability needs etcd 3.5.13 or later");
        }
        if self.backup.history > Some(MAX_HISTORY) {
            return invalid(&["backup", "history"], &format!("it must be {MAX_HISTORY} or less"));
        }
        if self.extensions.len() > MAX_EXTENSIONS {
            return invalid(&["extensions"], &format!("a plane has at most {MAX_EXTENSIONS}"));
        }
        let is_repeated = |index: &usize| {
            self.extensions[..*index].iter().any(|entry| entry.name == self.extensions[*index].name)
        };
        if let Some(index) = (0..self.extensions.len()).find(is_repeated) {
            return invalid(&["extensions", &index.to_string(), "name"], "it is given twice");
        }
        let schedules = &self.hibernation.schedules;
        if schedules.len() > MAX_SCHEDULES {
            return invalid(
                &["hibernation", "schedules"],
                &format!("a plane has at most {MAX_SCHEDULES}"),
            );
        }
        if let Some(index) = schedules.iter().position(|entry| entry.sleep == entry.wake) {
            return invalid(
                &["hibernation", "schedules", &index.to_string()],
                "give sleep, wake, or a different line for each",
            );
        }
        for (path, period) in
            [(&["hibernation", "idle"][..], self.hibernation.idle), (&["lifetime"], self.lifetime)]
        {
            if period.is_some_and(|period| period < Period::from_secs(5)) {
                return invalid(path, "it must be 5s or more; for never, leave it out");
            }
        }
        Ok(())
    }

    /// Refuses a change to any field that the plane's data depends on.
    fn check_change(&self, old: &Self) -> Result<(), ValidationError> {
        let location = |plane: &Self| {
            plane
                .hosted
                .clone()
                .map(|hosted| (hosted.namespace(), hosted.cluster, hosted.storage_class))
        };
        let (field, advice) = match () {
            () if location(self) != location(old) => (
                "hosted",
                "the cluster, namespace and storage class cannot change; back it up, and restore it under another name or once it is deleted",
            ),
            () if old.is_highly_available() && !self.is_highly_available() => (
                "hosted",
                "highAvailability cannot be turned off; back the plane up, and restore it with --host",
            ),
            () if self.networks != old.networks => {
                ("networks", "they cannot change; make a new plane")
            }
            () if self.domain() != old.domain() => ("domain", "it cannot change; make a new plane"),
            () => return Ok(()),
        };
        Err(ValidationError::at(&["spec", field], advice))
    }
}
