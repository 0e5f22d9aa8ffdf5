//! CEL functions that read the `conditions` of a status, or of a part of one such as a listener.

use std::sync::Arc;

use cel::extractors::This;
use cel::objects::KeyRef;
use cel::{Context, DeclarationError, Value};

pub(super) const FUNCTIONS: [&str; 3] = ["isFalse", "isTrue", "reasonOf"];

fn field<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    let Value::Map(fields) = map else { return None };
    fields.get(&KeyRef::String(name))
}

/// Some operators write a condition's status as a boolean.
fn text(map: &Value, name: &str) -> String {
    match field(map, name) {
        Some(Value::String(text)) => text.to_string(),
        Some(Value::Bool(holds)) => holds.to_string(),
        _ => String::new(),
    }
}

/// Returns one field of the condition of this type. The result is empty if there is no such condition.
fn of_condition(holder: &Value, r#type: &str, name: &str) -> String {
    let Some(Value::List(conditions)) = field(holder, "conditions") else { return String::new() };
    conditions
        .iter()
        .find(|condition| text(condition, "type").eq_ignore_ascii_case(r#type))
        .map(|condition| text(condition, name))
        .unwrap_or_default()
}

fn is_true(This(holder): This<Value>, r#type: Arc<String>) -> bool {
    of_condition(&holder, &r#type, "status").eq_ignore_ascii_case("true")
}

fn is_false(This(holder): This<Value>, r#type: Arc<String>) -> bool {
    of_condition(&holder, &r#type, "status").eq_ignore_ascii_case("false")
}

fn reason_of(This(holder): This<Value>, r#type: Arc<String>) -> Arc<String> {
    of_condition(&holder, &r#type, "reason").into()
}

pub(super) fn add_to(context: &mut Context<'_, '_>) -> Result<(), DeclarationError> {
    context.add_function("isTrue", is_true)?;
    context.add_function("isFalse", is_false)?;
    context.add_function("reasonOf", reason_of)
}
