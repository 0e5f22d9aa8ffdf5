//! Making an Addon whole for its hub, which reads no file and runs no tool.

use std::path::Path;

use serde_json::{Map, Value};
use towline_api::objects::{HIDDEN, Object, is_template};
use towline_kube::manifest::Document;
use towline_runtime::Failure;

use super::{Installation, Sources};
use crate::render::merge_values;

/// Replaces `spec.source.path` by the files there. Any other object is left as it is.
pub fn expand_addon(document: &mut Document, warn: impl Fn(&str)) -> Result<(), Failure> {
    let (value, place) = (&document.value, document.place(&["spec", "source", "path"]));
    let Some(path) = value["spec"]["source"]["path"].as_str().filter(|_| value["kind"] == "Addon")
    else {
        return Ok(());
    };
    // With a template in place of the source, every other flaw shows before any tool is run.
    let mut trial = value.clone();
    trial["spec"]["source"] = serde_json::json!({"files": {"a.j2": ""}});
    let object = Object::read(&trial)
        .map_err(|flaw| Failure::input(format!("{}: {flaw}", document.place(&flaw.path))))?;
    let Some((name, addon)) = object.as_addon() else { return Ok(()) };
    if value["spec"]["source"]
        .as_object()
        .is_some_and(|source| source.keys().any(|key| key != "path" && key != "revision"))
        || matches!(path, "" | "-")
    {
        return Err(Failure::input(format!(
            "{place}: a source has either the path of a file or a folder, or files"
        )));
    }
    let root = Path::new(place.file()).with_file_name("").join(path);
    let within = |failure: Failure| Failure { message: format!("{place}: {failure}"), ..failure };
    let sources = Sources::find(std::slice::from_ref(&root), false).map_err(within)?;
    let (has_chart, mut values) = (sources.has_chart(), addon.values.clone());
    if has_chart && addon.secret_values.values().any(|value| value == HIDDEN) {
        let place = document.place(&["spec", "secretValues"]);
        return Err(Failure::input(format!(
            "{place}: it says {HIDDEN}, but a chart is expanded here, and needs the value itself"
        )));
    }
    merge_values(&mut values, &addon.secret_values);
    let namespace =
        addon.namespace.clone().map_or_else(|| "default".parse(), Ok).map_err(Failure::input)?;
    let installation = Installation {
        name: &name,
        namespace: &namespace,
        values: &values,
        version: None,
        api_versions: &[],
    };
    // Named from the source down, so that the revision is the same from any checkout.
    let (whole, last) =
        (root.to_string_lossy(), root.file_name().unwrap_or_default().to_string_lossy());
    let short = |name: &str| match name.strip_prefix(&*whole).unwrap_or(name) {
        rest if rest.is_empty() || rest.starts_with(" (from") => format!("{last}{rest}"),
        rest => rest.trim_start_matches('/').to_owned(),
    };
    let files: Map<String, Value> = sources
        .expand(&installation, warn)
        .map_err(within)?
        .into_iter()
        .map(|file| (short(&file.name), file.text.into()))
        .collect();
    let is_spent = has_chart && !files.keys().any(|name| is_template(name));
    if let Some(spec) = document.value["spec"].as_object_mut() {
        spec.retain(|field, _| !(is_spent && matches!(&**field, "values" | "secretValues")));
        spec.insert("source".to_owned(), serde_json::json!({"files": files}));
    }
    Ok(())
}
