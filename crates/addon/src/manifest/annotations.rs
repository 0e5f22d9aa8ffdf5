//! Checking towline's annotations on a manifest. A misspelt annotation could otherwise let an object be
//! deleted.

use towline_api::closest_match;
use towline_ready::WAIT_ANNOTATION;
use towline_runtime::Failure;

use super::hook::Hook;
use super::normalize::normalize;
use super::ownership::initial_fields;
use super::restart::{RESTART_ON, RestartOnError};
use super::{Manifest, ownership, restart, text};

const PREFIX: &str = "towline.dev/";
const KNOWN: [&str; 6] = [
    ownership::INITIAL,
    ownership::PRUNE,
    ownership::RECREATE,
    ownership::SHARED,
    RESTART_ON,
    WAIT_ANNOTATION,
];

#[derive(Debug, thiserror::Error)]
enum AnnotationError {
    #[error("use keep, release or delete")]
    NotPrunePolicy,
    #[error("use \"true\" or \"false\"")]
    NotBoolean,
    #[error("the object sets no field {} outside its metadata and its lists; write a dot in a key as \\.", .0.join("."))]
    FieldNotSet(Vec<String>),
    #[error(transparent)]
    RestartOn(#[from] RestartOnError),
    #[error("did you mean {PREFIX}{near}?")]
    Misspelt { near: String },
}

fn check_annotation(manifest: &Manifest, key: &str, value: &str) -> Result<(), AnnotationError> {
    match key {
        ownership::PRUNE if matches!(value, "keep" | "release" | "delete") => Ok(()),
        ownership::PRUNE => Err(AnnotationError::NotPrunePolicy),
        ownership::RECREATE | ownership::SHARED | WAIT_ANNOTATION => match value {
            "true" | "false" => Ok(()),
            _ => Err(AnnotationError::NotBoolean),
        },
        ownership::INITIAL => {
            let mut sent = manifest.value.clone();
            normalize(&mut sent);
            let is_set = |path: &Vec<String>| {
                path[0] != "metadata"
                    && path.iter().try_fold(&sent, |inner, key| inner.get(key)).is_some()
            };
            let unset = initial_fields(&sent).into_iter().find(|path| !is_set(path));
            unset.map_or(Ok(()), |path| Err(AnnotationError::FieldNotSet(path)))
        }
        RESTART_ON => Ok(restart::inputs(&manifest.value).map(drop)?),
        ownership::OWNER | ownership::NONCE | ownership::DIGEST => Ok(()),
        _ => {
            let names = KNOWN.iter().filter_map(|known| known.strip_prefix(PREFIX));
            let near = key.strip_prefix(PREFIX).and_then(|name| closest_match(name, names));
            near.map_or(Ok(()), |near| Err(AnnotationError::Misspelt { near: near.to_string() }))
        }
    }
}

pub(crate) fn check_annotations(manifest: &Manifest) -> Result<(), Failure> {
    for (key, value) in manifest.value["metadata"]["annotations"].as_object().into_iter().flatten()
    {
        check_annotation(manifest, key, text(value))
            .map_err(|error| manifest.invalid(format_args!("in the annotation {key}: {error}")))?;
    }
    Hook::of(manifest).map(drop).map_err(|error| manifest.invalid(error))
}
