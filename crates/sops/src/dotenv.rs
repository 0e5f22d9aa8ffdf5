//! Files of `KEY=VALUE` lines, in which sops flattens its own metadata into keys that start with `sops_`.

use crate::tree::Tree;

/// Parses a file into the form that a YAML file has. Comments are dropped.
pub(crate) fn parse(text: &str) -> Tree {
    let mut fields = Vec::new();
    let mut metadata = Vec::new();
    let mut age = Vec::new();
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    for (key, value) in lines.filter_map(|line| line.split_once('=')) {
        let value = Tree::Text(value.replace("\\n", "\n"));
        match key.strip_prefix("sops_").map(|key| (key, key.rsplit_once("__map_"))) {
            None => fields.push((key.to_owned(), value)),
            Some((_, Some((list, field)))) if list.starts_with("age__") => {
                age.push(Tree::Map(vec![(field.to_owned(), value)]));
            }
            Some((key, _)) => metadata.push((key.to_owned(), value)),
        }
    }
    metadata.push(("age".to_owned(), Tree::List(age)));
    fields.push(("sops".to_owned(), Tree::Map(metadata)));
    Tree::Map(fields)
}

pub(crate) fn write(tree: &Tree) -> String {
    let Tree::Map(fields) = tree else { return String::new() };
    let line = |(key, value): &(String, Tree)| {
        format!("{key}={}\n", value.mac_text().replace('\n', "\\n"))
    };
    fields.iter().map(line).collect()
}
