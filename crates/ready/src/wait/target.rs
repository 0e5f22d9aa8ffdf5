//! The objects that a wait is for, as words on a command line or as manifests name them.

use towline_api::{Namespace, ObjectName, ParseError, printable};
use towline_kube::manifest::Document;
use towline_kube::{KindName, split_api_version};
use towline_runtime::Failure;

use super::manifest_hints::ManifestHints;
use crate::object::LenientValue;

/// Why words or a manifest name no object to wait for.
#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    /// The name is empty or too long, or contains `/`, `%` or a control character.
    #[error("\"{name}\" cannot be an object's name")]
    InvalidName {
        /// The name as it was given, made printable.
        name: String,
    },
    /// The kind is kubectl's category `all`, which a wait does not take.
    #[error("all is not a kind; name each, as in deployments,jobs,services")]
    KindAll,
    /// The kind is not a valid name for a resource.
    #[error("\"{kind}\" cannot be a kind")]
    InvalidKind {
        /// The kind as it was given, made printable.
        kind: String,
    },
    /// Both names and a selector were given.
    #[error("give names or a selector, and not both")]
    NamesAndSelector,
    /// A name was given for a wait in all namespaces.
    #[error("an object cannot be found by name in all namespaces; give -n")]
    NameWithoutNamespace,
    /// A kind was given with neither a name nor a selector.
    #[error("say which: {kind}/NAME, {kind} -l SELECTOR, or {kind} --all")]
    NoName {
        /// The kind as it was given, made printable.
        kind: String,
    },
    /// Only some of the words have the form `KIND/NAME`.
    #[error("write each as KIND/NAME, or one KIND and then its names")]
    MixedForms,
    /// A manifest's `apiVersion` is missing or malformed.
    #[error("the object needs an apiVersion, such as v1 or apps/v1")]
    InvalidApiVersion,
    /// A manifest's `metadata.name` is missing, or is not a string.
    #[error(
        "the object needs a metadata.name, as text; for a generateName, wait for what kubectl create prints"
    )]
    MissingName,
    /// A manifest's `metadata.namespace` is not a string.
    #[error("the namespace must be text; put it in quotes")]
    NamespaceNotText,
    /// A manifest's `metadata.namespace` is not a valid name.
    #[error(transparent)]
    InvalidNamespace(ParseError),
}

impl From<TargetError> for Failure {
    fn from(error: TargetError) -> Self {
        Self::input(error)
    }
}

/// One object, or a selection of objects of one kind, to wait for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WaitTarget {
    /// The kind, which the wait resolves through discovery.
    pub kind: KindName,
    /// The namespace, or `None` for all namespaces.
    pub namespace: Option<Namespace>,
    /// Which objects of the kind are meant.
    pub selection: ObjectSelection,
    /// The hints of the object's manifest, if a manifest named the target.
    pub hints: Option<ManifestHints>,
}

/// Which objects of a kind a target means.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ObjectSelection {
    /// The one object with this name.
    Named(String),
    /// All objects that match both selectors.
    Selected {
        /// The label selector, or `None` to match any labels.
        labels: Option<String>,
        /// The field selector, or `None` to match any fields.
        fields: Option<String>,
        /// The number of objects that must match. A wait for deletion ignores it.
        min_count: usize,
    },
}

fn check_name(name: &str) -> Result<ObjectSelection, TargetError> {
    let is_valid = (1..=253).contains(&name.len())
        && !name.contains(['/', '%'])
        && !name.contains(char::is_control);
    is_valid
        .then(|| ObjectSelection::Named(name.to_owned()))
        .ok_or_else(|| TargetError::InvalidName { name: printable(name, 80) })
}

fn check_kind(kind: &str) -> Result<KindName, TargetError> {
    match kind.to_lowercase().trim_end_matches('.').parse::<ObjectName>() {
        Ok(name) if name.as_str() == "all" => Err(TargetError::KindAll),
        Ok(_) => Ok(KindName::Typed(kind.to_lowercase())),
        Err(_) => Err(TargetError::InvalidKind { kind: printable(kind, 80) }),
    }
}

impl WaitTarget {
    /// Parses `KIND/NAME...`, `KIND NAME...`, or `KIND[,KIND]` with a `selection`.
    pub fn from_words(
        words: &[String],
        namespace: Option<&Namespace>,
        selection: Option<&ObjectSelection>,
    ) -> Result<Vec<Self>, TargetError> {
        let target = |kind: &str, selection| {
            Ok(Self {
                kind: check_kind(kind)?,
                namespace: namespace.cloned(),
                selection,
                hints: None,
            })
        };
        let named = |kind: &str, name: &str| target(kind, check_name(name)?);
        let joined = words.iter().filter(|word| word.contains('/')).count();
        match (words, selection) {
            ([], _) => Ok(Vec::new()),
            ([kinds], Some(selection)) if joined == 0 => {
                kinds.split(',').map(|kind| target(kind, selection.clone())).collect()
            }
            (_, Some(_)) => Err(TargetError::NamesAndSelector),
            _ if namespace.is_none() => Err(TargetError::NameWithoutNamespace),
            _ if joined == words.len() => words
                .iter()
                .filter_map(|word| word.split_once('/'))
                .map(|(kind, name)| named(kind, name))
                .collect(),
            ([kind], None) => Err(TargetError::NoName { kind: printable(kind, 80) }),
            ([kind, names @ ..], None) if joined == 0 => {
                names.iter().map(|name| named(kind, name)).collect()
            }
            _ => Err(TargetError::MixedForms),
        }
    }

    /// Returns the target for a manifest's object. `namespace` is used if the manifest names none.
    pub fn from_document(document: &Document, namespace: &Namespace) -> Result<Self, Failure> {
        let object = &document.value;
        let invalid = |path: &[&str], problem: TargetError| {
            Failure::input(format!("{}: {problem}", document.location(path)))
        };
        let api_version = object["apiVersion"].text();
        let metadata = &object["metadata"];
        let (group, version) = split_api_version(api_version);
        if version.parse::<ObjectName>().is_err()
            || (api_version.contains('/') && group.parse::<ObjectName>().is_err())
        {
            return Err(invalid(&["apiVersion"], TargetError::InvalidApiVersion));
        }
        let selection = match metadata["name"].as_str() {
            Some(name) => check_name(name),
            None => Err(TargetError::MissingName),
        };
        let own = match &metadata["namespace"] {
            given if given.is_null() || given == "" => Ok(namespace.clone()),
            given => given.as_str().map_or(Err(TargetError::NamespaceNotText), |name| {
                name.parse().map_err(TargetError::InvalidNamespace)
            }),
        };
        Ok(Self {
            kind: KindName::Exact {
                api_version: api_version.to_owned(),
                kind: object["kind"].text().to_owned(),
            },
            namespace: Some(own.map_err(|problem| invalid(&["metadata", "namespace"], problem))?),
            selection: selection.map_err(|problem| invalid(&["metadata", "name"], problem))?,
            hints: Some(ManifestHints::from_manifest(object)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_read_as_kubectl_reads_them() {
        let all = ObjectSelection::Selected { labels: None, fields: None, min_count: 1 };
        for (line, selection, expected) in [
            ("Deploy/a svc/b", None, "deploy Named(\"a\"), svc Named(\"b\")"),
            (
                "clusterrole system:a b",
                None,
                "clusterrole Named(\"system:a\"), clusterrole Named(\"b\")",
            ),
            ("pods,jobs.batch", Some(&all), "pods Selected"),
            ("pods", None, "say which"),
            ("pod/a", Some(&all), "not both"),
            ("pod/a b", None, "write each as"),
            ("pod/", None, "cannot be an object's name"),
            ("pod/a/b", None, "cannot be an object's name"),
            ("/a", None, "cannot be a kind"),
        ] {
            let words: Vec<String> = line.split(' ').map(String::from).collect();
            let described =
                match WaitTarget::from_words(&words, Some(&"shop".parse().unwrap()), selection) {
                    Ok(targets) => targets
                        .iter()
                        .map(|target| format!("{} {:?}", target.kind, target.selection))
                        .collect::<Vec<_>>()
                        .join(", "),
                    Err(error) => error.to_string(),
                };
            assert!(described.contains(expected), "{described}");
        }
    }
}
