//! The OpenAPI document, made from the routes and their types.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::routes::{Describe, ROUTES};
use super::{PREFIX, RequiredAccess, Route, StatusDetails};
use crate::Version;
use crate::schema::unwrap_descriptions;

/// A Kubernetes Status of failure.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it is only described")]
struct Status {
    /// The HTTP status code.
    code: u16,
    /// The cause as one word, such as `NotFound`.
    reason: String,
    /// What went wrong, for a person to read.
    message: String,
    /// The mistakes in the request's objects, with the code 422.
    details: Option<StatusDetails>,
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let mut content =
        |describe: Describe| json!({"application/json": {"schema": describe(generator)}});
    let parameters =
        route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let parameters = parameters.map(
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
    );
    let mut operation = json!({
           "operationId": format!("{:?}", route.call),
           "summary": route.summary,
           "description": match route.need {
               RequiredAccess::Nothing => "It needs no credential.".to_owned(),
               RequiredAccess::ReceiverSecret => "It needs the Receiver's secret, and no token.".to_owned(),
    RequiredAccess::Credential => "It needs a credential, and no role.".to_owned(),
               RequiredAccess::Role(role) => format!("It needs the {role} role."),
               RequiredAccess::Action(action) => format!("It needs the administrator role, or a Grant that allows {}.", json!(action)),
           },
           "security": if matches!(route.need, RequiredAccess::Nothing | RequiredAccess::ReceiverSecret) { json!([]) } else { json!([{"bearer": []}]) },
           "parameters": parameters.collect::<Vec<_>>(),
           "responses": {
               route.success.as_str(): {"description": "Done", "content": content(route.response)},
               "default": {"description": "Refused", "content": content(SchemaGenerator::subschema_for::<Status>)},
           },
       });
    if let Some(request) = route.request {
        operation["requestBody"] = json!({"required": true, "content": content(request)});
    }
    operation
}

/// Builds the OpenAPI 3.1 document of the hub's API.
pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for route in ROUTES {
        paths[format!("{PREFIX}{}", route.path)][route.method.as_str().to_lowercase()] =
            operation(route, &mut generator);
    }
    unwrap_descriptions(json!({
        "openapi": "3.1.0",
        "info": {"title": "towline", "version": Version::current(), "description": "The hub's own API. Durations are text, such as 1h30m."},
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer", "description": "A hub token, or an ID token from an Issuer."}},
        },
    }))
}
