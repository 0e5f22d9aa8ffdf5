//! Embedding an Addon's source files in the Addon, because the hub cannot read the user's files.

use std::path::Path;

use serde_json::{Map, Value};
use towline_api::objects::Object;
use towline_kube::manifest::Document;
use towline_runtime::Failure;

use super::Sources;

/// Replaces `spec.source.path` by the files there. Any other object is left as it is.
pub fn expand_addon(document: &mut Document, warn: &dyn Fn(&str)) -> Result<(), Failure> {
    let value = &document.value;
    let place = document.location(&["spec", "source", "path"]);
    let Some(path) = value["spec"]["source"]["path"].as_str().filter(|_| value["kind"] == "Addon")
    else {
        return Ok(());
    };
    // A stub source lets the rest of the Addon be validated before any tool is run.
    let mut trial = value.clone();
    trial["spec"]["source"] = serde_json::json!({"files": {"a.j2": ""}});
    Object::read(&trial).map_err(|invalid| {
        Failure::input(format!("{}: {invalid}", document.location(&invalid.path)))
    })?;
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
    // The names are relative to the source, so that the revision is the same from any checkout.
    let whole = root.to_string_lossy();
    let whole = whole.trim_end_matches('/');
    let last = root.file_name().map_or("source".into(), |last| last.to_string_lossy());
    let short = |name: &str| match name.strip_prefix(whole).unwrap_or(name) {
        rest @ ("" | ".tgz") => format!("{last}{rest}"),
        rest if rest.starts_with(" (from") => format!("{last}{rest}"),
        rest => rest.trim_start_matches('/').to_owned(),
    };
    let files = sources.into_files(warn).map_err(within)?;
    let files: Map<String, Value> =
        files.into_iter().map(|file| (short(&file.name), file.text.into())).collect();
    document.value["spec"]["source"] = serde_json::json!({"files": files});
    Ok(())
}
