//! How an Addon is validated and shown.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::{Addon, Rollout, redaction, status};
use crate::objects::table::selector_cell;
use crate::objects::validation::require_unit;
use crate::objects::{
    Dependency, Kind, Metadata, Resource, Review, Selector, SourceProblem, Table, ValidationError,
    cell,
};
use crate::{AddonName, ObjectName, Period, printable};

const MAX_FILES: usize = 2000;
const MAX_VALUES_SOURCES: usize = 20;
const MAX_WAVES: usize = 100;
const MAX_OVERRIDES: usize = 1000;
/// Limits the readiness rules, because each agent repeats them in its reports.
const MAX_RULES_BYTES: usize = 16 << 10;
const MAX_TIMEOUT: Period = Period::from_secs(86_400);
const MAX_LINE_CHARS: usize = 4000;

impl Resource for Addon {
    type Status = Rollout;

    const NAME: &str = "addon";
    const PLURAL: &str = "addons";
    const MAX_OBJECTS: usize = 200;

    fn validate_json(object: &Value) -> Result<(), ValidationError> {
        // serde would read a selector from a list, and an empty one would select every cluster.
        let lacks_map = |item: &Value| {
            item.is_array()
                || item.get("clusters").is_some_and(|value| value.is_array() || value.is_null())
        };
        for list in ["overrides", "waves"] {
            let mut items = object["spec"][list].as_array().into_iter().flatten();
            if let Some(index) = items.position(lacks_map) {
                let path = ["spec", list, &index.to_string(), "clusters"];
                return Err(ValidationError::at(
                    &path,
                    "it must be a map, such as {names: [a, b]}",
                ));
            }
        }
        require_unit(object, &["spec", "source", "interval"])?;
        require_unit(object, &["spec", "source", "timeout"])?;
        require_unit(object, &["spec", "timeout"])
    }

    fn validate(&self, metadata: &Metadata) -> Result<(), ValidationError> {
        let name = metadata.name.as_str().parse::<AddonName>();
        name.map_err(|problem| ValidationError::at(&["metadata", "name"], problem))?;
        let invalid = |path: &[&str], problem: &str| {
            Err(ValidationError::at(&[&["spec"], path].concat(), problem))
        };
        self.source.check()?;
        for (field, count, limit) in [
            ("source", self.source.files.len(), MAX_FILES),
            ("valuesFrom", self.values_from.len(), MAX_VALUES_SOURCES),
            ("overrides", self.overrides.len(), MAX_OVERRIDES),
            ("waves", self.waves.as_ref().map_or(0, Vec::len), MAX_WAVES),
        ] {
            if count > limit {
                return invalid(
                    &[field],
                    &format!("it has {count} parts, and the limit is {limit}"),
                );
            }
        }
        if self.timeout.is_some_and(|time| time.duration().is_zero() || time > MAX_TIMEOUT) {
            return invalid(&["timeout"], &format!("it must be over 0, and at most {MAX_TIMEOUT}"));
        }
        self.clusters.check(&["clusters"])?;
        if Value::from(&self.readiness_rules[..]).to_string().len() > MAX_RULES_BYTES {
            let problem = format!("they are over the limit of {} KiB", MAX_RULES_BYTES >> 10);
            return invalid(&["readinessRules"], &problem);
        }
        let unread = "no template reads values; name one FILE.yaml.j2, or use patches";
        // A source that has yet to be fetched has no files.
        let reads_values = self.source.files.is_empty() || self.has_templates() || self.has_chart();
        if !reads_values && self.values.len() + self.secret_values.len() > 0 {
            return invalid(
                &[if self.values.is_empty() { "secretValues" } else { "values" }],
                unread,
            );
        }
        if !reads_values && !self.values_from.is_empty() {
            return invalid(&["valuesFrom"], unread);
        }
        for (index, entry) in self.overrides.iter().enumerate() {
            let index = &index.to_string();
            entry.clusters.check(&["overrides", index, "clusters"])?;
            if !reads_values && entry.values.len() + entry.secret_values.len() > 0 {
                return invalid(&["overrides", index], unread);
            }
        }
        let mut waves = self.waves.iter().flatten().enumerate();
        waves.try_for_each(|(index, wave)| wave.check(&index.to_string()))
    }

    fn dependencies(&self) -> Vec<Dependency<'_>> {
        let names = self.depends_on.iter().map(AddonName::as_str);
        names
            .map(|name| Dependency {
                kind: Kind::Addon,
                name,
                field: "dependsOn",
                is_required: true,
            })
            .collect()
    }

    /// Refuses a cycle of dependencies, in which no addon could become ready.
    fn review(&self, name: &ObjectName, review: &Review<'_>) -> Vec<ValidationError> {
        let mut seen = HashSet::new();
        let mut next = vec![(name.as_str(), self)];
        while let Some((from, addon)) = next.pop() {
            let dependencies = addon.depends_on.iter().map(AddonName::as_str);
            for other in dependencies.filter(|other| seen.insert(*other)) {
                if other == name.as_str() {
                    let problem = format!("it is a circle, since \"{from}\" depends on \"{name}\"");
                    return vec![ValidationError::at(&["spec", "dependsOn"], problem)];
                }
                next.extend(review.get::<Self>(other).map(|addon| (other, addon)));
            }
        }
        Vec::new()
    }

    fn cluster_selector(&self) -> Option<&Selector> {
        Some(&self.clusters)
    }

    fn redact(&mut self) {
        redaction::redact(self);
    }

    fn table(objects: &[Value]) -> Table {
        let titles = ["NAME", "REVISION", "CLUSTERS", "READY", "STATE", "MESSAGE"];
        Table::new(titles, objects.iter().map(row))
    }

    fn describe(object: &Value) -> Result<String, serde_json::Error> {
        let Rollout { clusters, rollback, source, repository, .. } =
            Rollout::deserialize(&object["status"])?;
        let [name, revision, _, ready, state, _] = row(object);
        let message = cell(object, "/status/message");
        let why = if message.is_empty() { message } else { format!(": {message}") };
        let line = |text: String| printable(&text, MAX_LINE_CHARS) + "\n";
        let mut text =
            line(format!("addon {name}, revision {revision}, ready on {ready}, is {state}{why}"));
        text.extend(repository.map(|name| line(format!("repository {name} manages it"))));
        text.extend(source.iter().flat_map(|source| source.lines()).map(line));
        text.extend(rollback.map(line));
        text += &status::table(&clusters).to_string();
        for cluster in &clusters {
            let drifted = cluster.drifted.iter();
            text.extend(drifted.map(|object| line(format!("drift on {}: {object}", cluster.name))));
        }
        Ok(text)
    }
}

fn row(addon: &Value) -> [String; 6] {
    let status = &addon["status"];
    let problem = SourceProblem::deserialize(&status["source"]["problem"]).ok();
    let notes =
        [Some(cell(addon, "/status/message")), problem.map(|it| format!("its source: {it}"))];
    let notes = Vec::from_iter(notes.into_iter().flatten().filter(|note| !note.is_empty()));
    [
        cell(addon, "/metadata/name"),
        cell(addon, "/spec/source/revision"),
        selector_cell(addon),
        format!("{}/{}", status["ready"], status["clusters"].as_array().map_or(0, Vec::len)),
        cell(addon, "/status/state"),
        notes.join("; "),
    ]
}
