//! CEL expressions, with the static checks and the cost limit that the `cel` crate lacks.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, SourceInfo};
use cel::{Context, Env, ExecutionError, IdedExpr};
use serde_json::Value;
use towline_api::closest_match;

use super::{EvaluationError, ExpressionError, MAX_DEPTH, SyntaxError, check_size, conditions};

/// The top-level fields that are variables. The variables `self` and `object` hold the whole object.
const FIELDS: [&str; 6] = ["apiVersion", "kind", "metadata", "spec", "status", "data"];
const TYPES: [&str; 10] =
    ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const FUNCTIONS: &str = "bool bytes charAt contains double dyn endsWith hasValue indexOf int join lastIndexOf lowerAscii \
    matches or orValue replace size split startsWith string substring trim type uint upperAscii value";
/// Macros expand, so the tree may be deeper than its text.
const MAX_TREE_DEPTH: usize = 4 * MAX_DEPTH;
/// A stack that is enough for the longest chain within the size limit. Only the part in use takes memory.
const PARSER_STACK_BYTES: usize = 256 << 20;
/// The approximate number of bytes that the loops of one evaluation may iterate over.
const BUDGET: usize = 16 << 20;
const VALUE_COST: usize = 64;
/// The name of the function that charges a loop's cost. It is no valid identifier, so no expression can
/// call it.
const SPEND: &str = "@spend";

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.add_extension(cel::extensions::strings).expect("the standard library has none of these");
    Arc::new(env)
});

thread_local! {
    static BUDGET_LEFT: Cell<usize> = const { Cell::new(0) };
}

fn cost(value: &cel::Value) -> usize {
    VALUE_COST
        + match value {
            cel::Value::List(items) => items.iter().map(cost).sum(),
            cel::Value::Map(fields) => fields.map.values().map(cost).sum(),
            cel::Value::String(text) => text.len(),
            cel::Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
}

/// Charges a loop's range to the budget. Every loop's range passes through this function first.
fn spend(range: cel::Value) -> Result<cel::Value, ExecutionError> {
    let left = BUDGET_LEFT.get().checked_sub(cost(&range));
    BUDGET_LEFT.set(left.unwrap_or(0));
    left.map(|_| range)
        .ok_or_else(|| ExecutionError::function_error("a loop", "it is too costly for this object"))
}

fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().unwrap_or_default().into(), cel::Value::Int),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => cel::Value::List(Arc::new(items.iter().map(convert).collect())),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key.clone(), convert(value)))
            .collect::<std::collections::HashMap<_, _>>()
            .into(),
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Cel {
    tree: IdedExpr,
    /// The variables that the expression uses.
    variables: Vec<String>,
}

struct Checker<'a> {
    text: &'a str,
    source_info: SourceInfo,
    /// The variables of the loops that enclose the node being checked.
    bound: Vec<String>,
    variables: Vec<String>,
}

impl Checker<'_> {
    fn error_at(&self, id: u64, problem: SyntaxError) -> ExpressionError {
        ExpressionError::new(
            self.text,
            self.source_info.offset_for(id).map_or(0, |(start, _)| start as usize),
            problem,
        )
    }

    fn check(&mut self, tree: &mut IdedExpr, depth: usize) -> Result<(), ExpressionError> {
        let id = tree.id;
        let around = self.bound.len();
        if depth > MAX_TREE_DEPTH {
            return Err(self.error_at(id, SyntaxError::TooManyOperations { max: MAX_TREE_DEPTH }));
        }
        let parts: Vec<&mut IdedExpr> = match &mut tree.expr {
            Expr::Ident(name) if self.bound.contains(name) || TYPES.contains(&name.as_str()) => {
                Vec::new()
            }
            Expr::Ident(name)
                if FIELDS.contains(&name.as_str()) || name == "self" || name == "object" =>
            {
                self.variables.push(name.clone());
                Vec::new()
            }
            Expr::Ident(name) => {
                let suggestion = closest_match(name, FIELDS).map(str::to_owned);
                return Err(self.error_at(
                    id,
                    SyntaxError::UnknownVariable { name: name.clone(), suggestion },
                ));
            }
            Expr::Call(call) => {
                let name = call.func_name.as_str();
                let known = || FUNCTIONS.split_whitespace().chain(conditions::FUNCTIONS);
                if name.starts_with(char::is_alphabetic) && !known().any(|known| known == name) {
                    let suggestion = closest_match(name, known()).map(str::to_owned);
                    return Err(self.error_at(
                        id,
                        SyntaxError::UnknownFunction { name: name.to_owned(), suggestion },
                    ));
                }
                call.target.iter_mut().map(Box::as_mut).chain(&mut call.args).collect()
            }
            Expr::Comprehension(each) => {
                self.check(&mut each.iter_range, depth + 1)?;
                let args = vec![std::mem::take(&mut each.iter_range)];
                each.iter_range = IdedExpr {
                    id,
                    expr: Expr::Call(CallExpr { func_name: SPEND.to_owned(), target: None, args }),
                };
                self.bound.extend(
                    [each.iter_var.clone(), each.accu_var.clone()]
                        .into_iter()
                        .chain(each.iter_var2.clone()),
                );
                vec![
                    &mut each.accu_init,
                    &mut each.loop_cond,
                    &mut each.loop_step,
                    &mut each.result,
                ]
            }
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Map(map) => map
                .entries
                .iter_mut()
                .flat_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                    EntryExpr::StructField(field) => vec![&mut field.value],
                })
                .collect(),
            Expr::Select(select) => vec![&mut select.operand],
            Expr::Literal(_) => Vec::new(),
            Expr::Struct(_) | Expr::Unspecified => {
                return Err(self.error_at(id, SyntaxError::UnknownType));
            }
        };
        parts.into_iter().try_for_each(|part| self.check(part, depth + 1))?;
        self.bound.truncate(around);
        Ok(())
    }
}

impl std::str::FromStr for Cel {
    type Err = ExpressionError;

    fn from_str(text: &str) -> Result<Self, ExpressionError> {
        check_size(text)?;
        // The parser recurses along a chain before its length can be checked.
        std::thread::scope(|threads| {
            let parsing = std::thread::Builder::new()
                .stack_size(PARSER_STACK_BYTES)
                .spawn_scoped(threads, || Self::compile(text));
            let parsing = parsing.map_err(|error| {
                ExpressionError::new(text, 0, SyntaxError::NoParserThread { error })
            })?;
            parsing
                .join()
                .unwrap_or_else(|_| Err(ExpressionError::new(text, 0, SyntaxError::NotCel)))
        })
    }
}

impl Cel {
    fn compile(text: &str) -> Result<Self, ExpressionError> {
        let parser = ENV.parser().max_recursion_depth(u16::try_from(MAX_DEPTH).unwrap_or(u16::MAX));
        let (mut tree, source_info) = parser.parse_with_source_info(text).map_err(|failure| {
            let Some(first) = failure.errors.first() else {
                return ExpressionError::new(text, 0, SyntaxError::NotCel);
            };
            let [line, column] =
                [first.pos.0, first.pos.1].map(|count| usize::try_from(count - 1).unwrap_or(0));
            let start: usize = text.split_inclusive('\n').take(line).map(str::len).sum();
            let at =
                text[start..].char_indices().nth(column).map_or(text.len(), |(at, _)| start + at);
            if first.msg.contains("Recursion limit") {
                return ExpressionError::new(text, at, SyntaxError::TooDeep { max: MAX_DEPTH });
            }
            // The parser's list of all expected tokens is too long to help.
            let message = first.msg.split(" expecting {").next().unwrap_or_default().to_owned();
            ExpressionError::new(text, at, SyntaxError::CelGrammar { message })
        })?;
        let mut checker = Checker { text, source_info, bound: Vec::new(), variables: Vec::new() };
        checker.check(&mut tree, 0)?;
        checker.variables.sort();
        checker.variables.dedup();
        Ok(Self { tree, variables: checker.variables })
    }
}

impl Cel {
    fn evaluate(&self, object: &Value) -> Result<cel::Value, EvaluationError> {
        let mut context = Context::with_env(ENV.clone());
        context
            .add_function(SPEND, spend)
            .and_then(|()| conditions::add_to(&mut context))
            .map_err(EvaluationError::Declaration)?;
        let absent = Value::Object(serde_json::Map::new());
        for name in &self.variables {
            let value = if FIELDS.contains(&name.as_str()) {
                object.get(name).filter(|value| !value.is_null()).unwrap_or(&absent)
            } else {
                object
            };
            context.add_variable_from_value(name, convert(value));
        }
        BUDGET_LEFT.set(BUDGET);
        context.resolve(&self.tree).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) => {
                EvaluationError::MissingField { key: key.to_string() }
            }
            ExecutionError::IndexOutOfBounds(_) => EvaluationError::MissingIndex,
            ExecutionError::FunctionError { function, message } => {
                EvaluationError::Function { function, message }
            }
            // The crate's own messages for these errors would quote the object's values, which may be a
            // Secret's.
            ExecutionError::NoSuchOverload(overload) => {
                EvaluationError::NoOverload { signature: overload.to_string() }
            }
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                EvaluationError::DivisionByZero
            }
            _ => EvaluationError::TypeMismatch,
        })
    }

    pub(crate) fn may_read_status(&self) -> bool {
        self.variables.iter().any(|name| name == "status" || !FIELDS.contains(&name.as_str()))
    }

    pub(crate) fn holds(&self, object: &Value) -> Result<bool, EvaluationError> {
        match self.evaluate(object)? {
            cel::Value::Bool(holds) => Ok(holds),
            other => Err(EvaluationError::NotBoolean { found: other.type_of().to_string() }),
        }
    }

    pub(crate) fn text(&self, object: &Value) -> Option<String> {
        match self.evaluate(object) {
            Ok(cel::Value::String(text)) => Some(text.to_string()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outcome_of(text: &str) -> String {
        let object = json!({"spec": {"replicas": 2, "many": vec![1; 2000]}, "status": {"ready": 2, "load": 0.5, "conditions": [{"type": "Up", "status": "True"}]}});
        match text.parse::<Cel>() {
            Ok(cel) => {
                cel.holds(&object).map_or_else(|why| why.to_string(), |holds| holds.to_string())
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn an_expression_holds_or_says_why_it_cannot() {
        for (text, expected) in [
            ("status.ready == self.spec.replicas && object.status.ready - 1 > status.load", "true"),
            (
                "status.conditions.exists(c, c.type == 'Up' && c.status.lowerAscii().matches('^t'))",
                "true",
            ),
            ("status.conditions.filter(c, c.type == 'Down').map(c, c.status).size() > 0", "false"),
            ("has(data.a) || status.?phase.orValue('') == 'Done' || 'a' in ['b']", "false"),
            ("type(status.ready) == int && {'a': 1}['a'] == 1", "true"),
            (&format!("{}1 > 0", "1+".repeat(MAX_DEPTH - 2)), "true"),
            (&format!("{}true", "true && ".repeat(500)), "true"),
            (&format!("{}true{}", "[1].all(a, ".repeat(14), ")".repeat(14)), "true"),
            ("status.phase == 'Done'", "there is no field phase"),
            ("status.ready", "it gives a int, and not true or false"),
            ("spec.many.all(a, a == 1)", "true"),
            (
                "spec.many.all(a, spec.many.all(b, spec.many.all(c, a == c)))",
                "in a loop, it is too costly for this object",
            ),
            (
                &format!("['x']{}.size() == 1", ".map(a, a + a + a + a)".repeat(20)),
                "in a loop, it is too costly for this object",
            ),
        ] {
            assert_eq!(outcome_of(text), expected, "{text}");
        }
    }

    #[test]
    fn a_syntax_error_has_its_position() {
        assert_eq!(
            outcome_of("'é' == 'é' && statsu.ready"),
            "at character 15: there is no variable statsu; did you mean status?"
        );
        for (text, expected) in [
            ("status.ready == == 2", "at character 17"),
            ("status.ready ==\n  )", "at character 19"),
            ("status.name.startswith('a')", "did you mean startsWith?"),
            ("[1].all(a, true) && a", "no variable a"),
            ("", "at character 1"),
            (&"1 + ".repeat(1025), "over the limit of 4096 bytes"),
            (&format!("{}1", "1+".repeat(2000)), "at character"),
            (&format!("self{}", ".a".repeat(2000)), "at character"),
            (&format!("{}true{}", "(".repeat(2000), ")".repeat(2000)), "at character"),
            (&"[".repeat(4000), "at character"),
            (&format!("self{}", "[0]".repeat(1300)), "nested over 32 deep"),
            (&format!("{}x", "!".repeat(4000)), "at character"),
            (&format!("{}1", "1?1:".repeat(1000)), "at character"),
        ] {
            assert!(outcome_of(text).contains(expected), "{}", outcome_of(text));
        }
    }
}
