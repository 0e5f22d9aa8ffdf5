//! Works out which bucket a claim asks for.

use towline_api::{ParseError, closest_match};

use super::objects::{ClaimSpec, Settings};
use crate::catalog::claims::Wanted;
use crate::names::ClassName;
use crate::records::Quota;
use crate::size::Size;

/// Rook has a second name for each quota.
const SIZE: [&str; 2] = ["maxSize", "bucketMaxSize"];
const OBJECTS: [&str; 2] = ["maxObjects", "bucketMaxObjects"];
const CLASS: &str = "bucketclass";
const EXISTING: &str = "bucketName";
/// The manifests of NooBaa's users often name its default class.
const NOOBAA_DEFAULT_CLASS: &str = "noobaa-default-bucket-class";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum RequestError {
    #[error("{place} has {name}, which is not supported{}", .closest.map(|name| format!("; did you mean {name}?")).unwrap_or_default())]
    Unknown { place: &'static str, name: String, closest: Option<&'static str> },
    #[error("{0}: {1}")]
    Invalid(&'static str, ParseError),
    #[error("give bucketName or generateBucketName")]
    NoName,
    #[error("{0} is above the limit of the StorageClass, which is {1}")]
    AboveClass(&'static str, u64),
    #[error("{} and {} mean the same, so give only one", .0[0], .0[1])]
    Both([&'static str; 2]),
    #[error(
        "storageClassName cannot change from {0}; until it is set back, deleting the claim keeps its bucket"
    )]
    ChangedClass(String),
    #[error("the StorageClass names an existing bucket, so the claim cannot set {0}")]
    SetsExisting(String),
}

fn check_names(
    place: &'static str,
    settings: &Settings,
    more: &[&'static str],
) -> Result<(), RequestError> {
    let known = [&SIZE[..], &OBJECTS, &[CLASS], more].concat();
    match settings.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(RequestError::Unknown {
            place,
            name: name.clone(),
            closest: closest_match(name, known),
        }),
        None => Ok(()),
    }
}

fn value<'a>(settings: &'a Settings, name: &str) -> Option<&'a str> {
    settings.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

/// Returns the claim's quota, or else the StorageClass's, which is also the most that a claim may ask for.
fn quota(
    names: [&'static str; 2],
    claim: &Settings,
    class: &Settings,
) -> Result<Option<u64>, RequestError> {
    let read = |settings| {
        let text = match names.map(|name| value(settings, name)) {
            [Some(first), Some(second)] if first != second => {
                return Err(RequestError::Both(names));
            }
            [first, second] => first.or(second),
        };
        text.map(|text| {
            text.parse()
                .map(|Size(number)| number)
                .map_err(|problem| RequestError::Invalid(names[0], problem))
        })
        .transpose()
    };
    // Zero means no limit to NooBaa.
    let positive = |number: Option<u64>| number.filter(|number| *number > 0);
    match (positive(read(claim)?), positive(read(class)?)) {
        (Some(asked), Some(most)) if asked > most => Err(RequestError::AboveClass(names[0], most)),
        (asked, most) => Ok(asked.or(most)),
    }
}

/// Returns a name that starts with `prefix` and ends in the claim's UID, so that it is the same after a crash.
fn generated_name(prefix: &str, uid: &str) -> String {
    let start = &prefix[..prefix.floor_char_boundary(62_usize.saturating_sub(uid.len()))];
    format!("{}-{uid}", start.trim_end_matches(['-', '.']))
}

/// `bound_to` is the name of the bucket that the claim already has. No edit of the claim changes that.
pub(super) fn wanted(
    spec: &ClaimSpec,
    uid: &str,
    parameters: &Settings,
    bound_to: Option<&str>,
) -> Result<Wanted, RequestError> {
    let config = &spec.additional_config;
    check_names("the StorageClass", parameters, &[EXISTING])?;
    check_names("additionalConfig", config, &[])?;
    let parse_name =
        |name: &str| name.parse().map_err(|problem| RequestError::Invalid(EXISTING, problem));
    if let Some(name) = value(parameters, EXISTING) {
        return match config.keys().find(|name| value(config, name).is_some()) {
            Some(setting) => Err(RequestError::SetsExisting(setting.clone())),
            None => parse_name(name).map(Wanted::Existing),
        };
    }
    let name = match (bound_to, spec.bucket_name.trim(), spec.generate_bucket_name.trim()) {
        (Some(name), ..) => name.to_owned(),
        (None, "", "") => return Err(RequestError::NoName),
        (None, "", prefix) => generated_name(prefix, uid),
        (None, name, _) => name.to_owned(),
    };
    let class = value(config, CLASS)
        .or(value(parameters, CLASS))
        .filter(|name| *name != NOOBAA_DEFAULT_CLASS);
    Ok(Wanted::New {
        name: parse_name(&name)?,
        class: class
            .map_or(Ok(ClassName::default()), str::parse)
            .map_err(|problem| RequestError::Invalid(CLASS, problem))?,
        quota: Quota {
            bytes: quota(SIZE, config, parameters)?,
            objects: quota(OBJECTS, config, parameters)?,
        },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const UID: &str = "0b5c1f0e-6d0c-4f0a-9f55-3c1d2e4f5a6b";

    fn ask(spec: Value, parameters: Value) -> Result<Wanted, RequestError> {
        wanted(
            &serde_json::from_value(spec).unwrap(),
            UID,
            &serde_json::from_value(parameters).unwrap(),
            None,
        )
    }

    #[test]
    fn a_generated_name_fits_and_keeps_the_whole_uid() {
        let name = ask(json!({"generateBucketName": format!("{}.b", "a".repeat(25))}), json!({}))
            .unwrap()
            .name()
            .to_string();
        assert_eq!(name, format!("{}-{UID}", "a".repeat(25)));
    }

    #[test]
    fn a_storage_class_gives_the_default_quota_and_the_highest() {
        let spec = |config| json!({"bucketName": "logs", "additionalConfig": config});
        let class = json!({"maxSize": "2Gi", "bucketclass": "cold"});
        let Wanted::New { quota, class: name, .. } =
            ask(spec(json!({"bucketMaxObjects": "5", "maxSize": "0"})), class.clone()).unwrap()
        else {
            panic!()
        };
        assert_eq!(
            (quota, name.as_str()),
            (Quota { bytes: Some(2 << 30), objects: Some(5) }, "cold")
        );
        assert_eq!(
            ask(spec(json!({"maxSize": "3G"})), class),
            Err(RequestError::AboveClass("maxSize", 2 << 30))
        );
    }

    #[test]
    fn a_setting_that_would_do_nothing_is_refused() {
        let misspelt =
            ask(json!({"bucketName": "logs", "additionalConfig": {"maxsize": "1G"}}), json!({}));
        assert!(misspelt.unwrap_err().to_string().ends_with("did you mean maxSize?"));
        let on_existing =
            ask(json!({"additionalConfig": {"maxSize": "1G"}}), json!({"bucketName": "shared"}));
        assert_eq!(on_existing, Err(RequestError::SetsExisting("maxSize".into())));
    }
}
