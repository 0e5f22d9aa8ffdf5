//! Generates the reference of commands from `--help`, and that of objects from their schemas.

use std::fmt::Write;

use anyhow::{Context, Result};
use serde_json::Value;
use towline_testkit::{Run, command};

use super::check_generated;
use crate::{World, binary};

suite! {
    Unprivileged: [the_commands_are_the_generated_ones, the_objects_are_the_generated_ones, the_edges_policy_is_the_generated_one],
}

const NOTICE: &str =
    "<!-- `cargo xtask generate` writes this page from the code. Do not edit it. -->";

fn help(path: &[&str]) -> Result<String> {
    command(binary()).args(path).arg("--help").env("COLUMNS", "100").ok()
}

fn subcommands(help: &str) -> Vec<&str> {
    let rows = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).collect()
}

fn write_command(path: &[&str], page: &mut String) -> Result<()> {
    let help = help(path)?;
    let level = "#".repeat(path.len().max(1) + 1);
    let name = [&["towline"], path].concat().join(" ");
    let text = Vec::from_iter(help.lines().map(str::trim_end)).join("\n");
    writeln!(page, "\n{level} {name}\n\n```text\n{text}\n```")?;
    subcommands(&help)
        .into_iter()
        .try_for_each(|name| write_command(&[path, &[name]].concat(), page))
}

fn the_commands_are_the_generated_ones(_: &World) -> Result<()> {
    let top = help(&[])?;
    let links =
        Vec::from_iter(subcommands(&top).iter().map(|name| format!("[{name}](#towline-{name})")));
    let mut page = format!(
        "# Commands\n\n{NOTICE}\n\nEach section is what `--help` prints for one command.\n\n{}\n",
        links.join(" ·\n")
    );
    write_command(&[], &mut page)?;
    check_generated("docs/reference/commands.md", &page)
}

/// The JSON Schema of one kind.
struct Schema(Value);

impl Schema {
    /// Follows references and the wrappers around optional values, to the schema that has the type.
    fn resolve<'a>(&'a self, node: &'a Value) -> &'a Value {
        if let Some(pointer) = node["$ref"].as_str() {
            return self.resolve(self.0.pointer(&pointer[1..]).unwrap());
        }
        match Self::alternatives(node)[..] {
            [only] => self.resolve(only),
            _ => node,
        }
    }

    fn alternatives(node: &Value) -> Vec<&Value> {
        let all = ["allOf", "anyOf", "oneOf"]
            .into_iter()
            .filter_map(|key| node[key].as_array())
            .flatten();
        all.filter(|one| one["type"] != "null").collect()
    }

    fn type_name(&self, node: &Value) -> String {
        let node = self.resolve(node);
        let listed =
            |key: &str| node[key].as_array().cloned().unwrap_or_else(|| vec![node[key].clone()]);
        let texts = |key: &str| {
            Vec::from_iter(listed(key).iter().filter_map(|one| Some(one.as_str()?.to_owned())))
        };
        let mut names = Vec::from_iter(
            [texts("enum"), texts("const")].concat().iter().map(|value| format!("`{value}`")),
        );
        names.extend(Self::alternatives(node).into_iter().map(|one| self.type_name(one)));
        if names.is_empty() {
            let types = texts("type").into_iter().filter(|name| name != "null");
            names.extend(types.map(|name| match name.as_str() {
                "array" => format!("list of {}", self.type_name(&node["items"])),
                "object" if node["properties"].is_null() => {
                    format!("map of {}", self.type_name(&node["additionalProperties"]))
                }
                _ => name,
            }));
        }
        if node["x-kubernetes-int-or-string"] == true {
            names.push("integer, string".to_owned());
        }
        if names.is_empty() { "any".to_owned() } else { names.join(", ") }
    }

    fn write_fields(&self, path: &str, node: &Value, page: &mut String) -> Result<()> {
        let node = self.resolve(node);
        for (key, step) in [("items", "[]"), ("additionalProperties", ".*")] {
            if node[key].is_object() {
                self.write_fields(&format!("{path}{step}"), &node[key], page)?;
            }
        }
        for (name, field) in node["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            let is_required = node["required"]
                .as_array()
                .is_some_and(|names| names.contains(&name.as_str().into()));
            let required = if is_required { " (required)" } else { "" };
            let description =
                field["description"].as_str().or(self.resolve(field)["description"].as_str());
            let description = description
                .with_context(|| format!("{} has no doc comment on {path}", self.0["title"]))?;
            let description = description.replace('\n', " ").replace('|', r"\|");
            writeln!(page, "| `{path}`{required} | {} | {description} |", self.type_name(field))?;
            self.write_fields(&path, field, page)?;
        }
        Ok(())
    }
}

fn the_objects_are_the_generated_ones(_: &World) -> Result<()> {
    let mut page = format!(
        "# Objects\n\n{NOTICE}\n\nThese are the objects that `towline apply` stores in a hub. Each has `apiVersion: towline.dev/v1`, a `kind`,\n\
         a `metadata.name` and the fields below. `towline schema KIND` prints the same as a JSON Schema.\n"
    );
    for kind in super::kinds()? {
        let schema = Schema(command(binary()).args(["schema", &kind]).ok()?.parse()?);
        let title =
            schema.0["properties"]["kind"]["const"].as_str().context("the schema names no kind")?;
        writeln!(page, "\n## {title}\n\n| field | type | meaning |\n|---|---|---|")?;
        schema.write_fields("spec", &schema.0["properties"]["spec"], &mut page)?;
    }
    check_generated("docs/reference/objects.md", &page)
}

fn the_edges_policy_is_the_generated_one(_: &World) -> Result<()> {
    let definition = towline_edge::policy_definition();
    check_generated("deploy/crds/edgepolicies.json", &format!("{definition:#}\n"))?;
    let mut page = format!(
        "# EdgePolicy\n\n{NOTICE}\n\nThese are the fields of an `EdgePolicy`, whose `apiVersion` is `edge.towline.dev/v1`.\n\
         [Gateways](gateways.md#policies) says how a policy attaches. Each field is one of [the edge's settings](edge-settings.md),\n\
         and that page gives its default and its limits.\n\n| field | type | meaning |\n|---|---|---|\n"
    );
    let schema = Schema(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone());
    schema.write_fields("spec", &schema.0["properties"]["spec"], &mut page)?;
    check_generated("docs/reference/edge-policy.md", &page)
}
