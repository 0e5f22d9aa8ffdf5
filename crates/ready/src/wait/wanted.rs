//! What a wait is for.

use towline_api::{Namespace, ObjectName, Period, printable};
use towline_kube::manifest::Document;
use towline_kube::{KindName, split_api_version};
use towline_runtime::Failure;

use super::Declared;
use crate::object::Fields;
use crate::{Absence, Condition, Rules};

pub struct Wanted {
    pub targets: Vec<Target>,
    pub goal: Goal,
    /// Each with the namespace and the labels that it is limited to.
    pub absences: Vec<(Absence, Option<Namespace>, Option<String>)>,
    /// For how long all must hold without a break.
    pub stable_for: Option<Period>,
    /// Zero looks once.
    pub timeout: Period,
}

/// What each object must come to.
#[derive(Default)]
pub struct Goal {
    /// With none, it must be ready.
    pub conditions: Vec<Condition>,
    /// Whether one of them is enough.
    pub any: bool,
    pub fail_on: Vec<Condition>,
    /// Whether crash loops and pull errors end the wait too.
    pub fail_fast: bool,
    /// Whether only `fail_on` ends it early.
    pub keep_waiting: bool,
    pub rules: Rules,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub kind: KindName,
    /// None for all.
    pub namespace: Option<Namespace>,
    pub which: Which,
    /// What its manifest says, if it was named by one.
    pub declared: Option<Declared>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Which {
    Named(String),
    /// All that match, of which there must be at least `least`.
    Selected {
        labels: Option<String>,
        fields: Option<String>,
        least: usize,
    },
}

fn check_name(name: &str) -> Result<Which, String> {
    let is_valid = (1..=253).contains(&name.len())
        && !name.contains(['/', '%'])
        && !name.contains(char::is_control);
    is_valid
        .then(|| Which::Named(name.to_owned()))
        .ok_or_else(|| format!("\"{}\" cannot be an object's name", printable(name, 80)))
}

fn check_kind(kind: &str) -> Result<KindName, Failure> {
    match kind.to_lowercase().trim_end_matches('.').parse::<ObjectName>() {
        Ok(name) if name.as_str() == "all" => {
            Err(Failure::input("all is not a kind; name each, as in deployments,jobs,services"))
        }
        Ok(_) => Ok(KindName::Typed(kind.to_lowercase())),
        Err(_) => Err(Failure::input(format!("\"{}\" cannot be a kind", printable(kind, 80)))),
    }
}

impl Target {
    /// From `KIND/NAME...`, `KIND NAME...`, or `KIND[,KIND]` with a `selection`.
    pub fn from_words(
        words: &[String],
        namespace: Option<&Namespace>,
        selection: Option<&Which>,
    ) -> Result<Vec<Self>, Failure> {
        let target = |kind: &str, which| {
            Ok(Self {
                kind: check_kind(kind)?,
                namespace: namespace.cloned(),
                which,
                declared: None,
            })
        };
        let named =
            |kind: &str, name: &str| target(kind, check_name(name).map_err(Failure::input)?);
        let joined = words.iter().filter(|word| word.contains('/')).count();
        match (words, selection) {
            ([], _) => Ok(Vec::new()),
            ([kinds], Some(selection)) if joined == 0 => {
                kinds.split(',').map(|kind| target(kind, selection.clone())).collect()
            }
            (_, Some(_)) => Err(Failure::input("give names or a selector, and not both")),
            _ if namespace.is_none() => {
                Err(Failure::input("an object cannot be found by name in all namespaces; give -n"))
            }
            _ if joined == words.len() => words
                .iter()
                .filter_map(|word| word.split_once('/'))
                .map(|(kind, name)| named(kind, name))
                .collect(),
            ([kind], None) => Err(Failure::input(format!(
                "say which: {0}/NAME, {0} -l SELECTOR, or {0} --all",
                printable(kind, 80)
            ))),
            ([kind, names @ ..], None) if joined == 0 => {
                names.iter().map(|name| named(kind, name)).collect()
            }
            _ => Err(Failure::input("write each as KIND/NAME, or one KIND and then its names")),
        }
    }

    /// `namespace` is for one that names none.
    pub fn from_document(document: &Document, namespace: &Namespace) -> Result<Self, Failure> {
        let (object, flaw) = (&document.value, |path: &[&str], problem: String| {
            Failure::input(format!("{}: {problem}", document.place(path)))
        });
        let (api_version, metadata) = (object["apiVersion"].text(), &object["metadata"]);
        let (group, version) = split_api_version(api_version);
        if version.parse::<ObjectName>().is_err()
            || (api_version.contains('/') && group.parse::<ObjectName>().is_err())
        {
            return Err(flaw(
                &["apiVersion"],
                "the object needs an apiVersion, such as v1 or apps/v1".to_owned(),
            ));
        }
        let which = match metadata["name"].as_str() {
            Some(name) => check_name(name),
            None => Err("the object needs a metadata.name, as text; for a generateName, wait for what kubectl create prints".to_owned()),
        };
        let own = match &metadata["namespace"] {
            given if given.is_null() || given == "" => Ok(namespace.clone()),
            given => given
                .as_str()
                .map_or(Err("the namespace must be text; put it in quotes".to_owned()), |name| {
                    name.parse().map_err(|problem| format!("{problem}"))
                }),
        };
        Ok(Self {
            kind: KindName::Exact {
                api_version: api_version.to_owned(),
                kind: object["kind"].text().to_owned(),
            },
            namespace: Some(own.map_err(|problem| flaw(&["metadata", "namespace"], problem))?),
            which: which.map_err(|problem| flaw(&["metadata", "name"], problem))?,
            declared: Some(Declared::by(object)),
        })
    }
}

impl Wanted {
    /// [`wait`](crate::wait) does this too.
    pub fn check(&self) -> Result<(), Failure> {
        let Goal { conditions, any, fail_on, .. } = &self.goal;
        let problem = match self.targets.is_empty() {
            true if !conditions.is_empty() || !fail_on.is_empty() || self.absences.is_empty() => {
                "say what to wait for: KIND/NAME, KIND -l SELECTOR, or -f FILE"
            }
            _ if *any && !self.absences.is_empty() => {
                "--any is for conditions of objects, and not for those that start with no-"
            }
            _ if !any && conditions.len() > 1 && conditions.iter().any(Condition::is_deletion) => {
                "an object that is deleted meets no other condition; add --any"
            }
            _ if self.stable_for.is_some_and(|stable| stable >= self.timeout) => {
                "--stable-for must be shorter than --timeout"
            }
            _ => return Ok(()),
        };
        Err(Failure::input(problem))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_read_as_kubectl_reads_them() {
        let all = Which::Selected { labels: None, fields: None, least: 1 };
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
            let said = match Target::from_words(&words, Some(&"shop".parse().unwrap()), selection) {
                Ok(targets) => targets
                    .iter()
                    .map(|target| format!("{} {:?}", target.kind, target.which))
                    .collect::<Vec<_>>()
                    .join(", "),
                Err(failure) => failure.message,
            };
            assert!(said.contains(expected), "{said}");
        }
    }
}
