//! The CustomResourceDefinition of EdgePolicy, which is made from its fields.

use serde_json::{Map, Value, json};

use super::TARGETS;
use super::field::{Field, FieldType};
use super::fields::FIELDS;
use crate::gateway::kinds::{GROUP, Kind};

/// The name of EdgePolicy's CustomResourceDefinition.
pub const DEFINITION_NAME: &str = "edgepolicies.edge.towline.dev";

fn schema(field: &Field) -> Value {
    let text = json!({"type": "string"});
    let integer = json!({"type": "integer", "minimum": 0});
    let mut schema = match field.kind {
        FieldType::Switch => json!({"type": "boolean"}),
        FieldType::Integer => integer,
        FieldType::Text => text,
        FieldType::Quantity => json!({"x-kubernetes-int-or-string": true}),
        FieldType::Choice(choices) => json!({"type": "string", "enum": choices}),
        FieldType::List | FieldType::Words => json!({"type": "array", "items": text}),
        FieldType::NonEmptyList => json!({"type": "array", "items": text, "minItems": 1}),
        FieldType::IntegerList => json!({"type": "array", "items": integer}),
        FieldType::Headers => json!({"type": "object", "additionalProperties": text}),
    };
    schema["description"] = field.description.into();
    schema
}

fn targets() -> Value {
    let kinds = Kind::ALL
        .into_iter()
        .filter(|kind| kind.is_route() || matches!(kind, Kind::Gateway | Kind::ListenerSet));
    let properties = json!({
        "group": {"type": "string", "enum": [GROUP], "default": GROUP, "description": "The target's API group, which may be left out."},
        "kind": {"type": "string", "enum": Vec::from_iter(kinds.map(Kind::name)), "description": "The target's kind."},
        "name": {"type": "string", "minLength": 1, "maxLength": 253, "description": "The target's name."},
        "sectionName": {"type": "string", "minLength": 1, "maxLength": 253, "description": "One listener, or one named rule."},
    });
    json!({
        "type": "array", "maxItems": 16,
        "description": "The objects in this namespace that the policy applies to. A rule can also name the policy in an ExtensionRef filter.",
        "items": {"type": "object", "required": ["kind", "name"], "properties": properties},
    })
}

/// Returns EdgePolicy's CustomResourceDefinition.
pub fn definition() -> Value {
    let resource = Kind::EdgePolicy.resource();
    let fields = Map::from_iter(
        FIELDS
            .iter()
            .map(|field| (field.name(), schema(field)))
            .chain([(TARGETS.to_owned(), targets())]),
    );
    let properties = json!({
        "spec": {"type": "object", "properties": fields},
        "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": true, "description": "The conditions for each Gateway that the policy affects."},
    });
    let description = "The settings of towline's edge for a Gateway, a ListenerSet or a route.";
    let columns = json!([
        {"name": "Accepted", "type": "string", "jsonPath": ".status.ancestors[*].conditions[?(@.type==\"Accepted\")].status"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);
    let version = json!({
        "name": resource.version, "served": true, "storage": true, "subresources": {"status": {}}, "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": {"type": "object", "description": description, "required": ["spec"], "properties": properties}},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": DEFINITION_NAME, "labels": {"gateway.networking.k8s.io/policy": "Inherited"}},
        "spec": {
            "group": resource.group, "scope": "Namespaced", "versions": [version],
            "names": {"kind": resource.kind, "plural": resource.plural, "singular": "edgepolicy", "categories": ["gateway-api"]},
        },
    })
}
