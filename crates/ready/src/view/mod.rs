//! Typed views of Kubernetes' built-in kinds.
//!
//! A view borrows the JSON that the user's expressions also read, so nothing is decoded twice. Reading
//! never fails: a field that is missing, or that has a surprising type, reads as empty, zero or false.

mod kinds;

use std::marker::PhantomData;

use serde_json::Value;

pub(crate) use self::kinds::*;
use crate::object::LenientValue;

/// A type that a view can read from any JSON value.
pub(crate) trait FromJson<'a> {
    fn from_json(value: &'a Value) -> Self;
}

impl<'a> FromJson<'a> for &'a Value {
    fn from_json(value: &'a Value) -> Self {
        value
    }
}

impl<'a> FromJson<'a> for &'a str {
    fn from_json(value: &'a Value) -> Self {
        value.text()
    }
}

impl<'a> FromJson<'a> for Option<&'a str> {
    fn from_json(value: &'a Value) -> Self {
        value.as_str()
    }
}

impl FromJson<'_> for i64 {
    fn from_json(value: &Value) -> Self {
        value.count()
    }
}

impl FromJson<'_> for Option<i64> {
    fn from_json(value: &Value) -> Self {
        value.number()
    }
}

impl FromJson<'_> for bool {
    fn from_json(value: &Value) -> Self {
        *value == true
    }
}

/// An iterator over a JSON list, which reads each item as a `T`.
pub(crate) struct Items<'a, T>(std::slice::Iter<'a, Value>, PhantomData<T>);

impl<'a, T> FromJson<'a> for Items<'a, T> {
    fn from_json(value: &'a Value) -> Self {
        Self(value.items().iter(), PhantomData)
    }
}

impl<'a, T: FromJson<'a>> Iterator for Items<'a, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.next().map(T::from_json)
    }
}

impl<'a, T: FromJson<'a>> DoubleEndedIterator for Items<'a, T> {
    fn next_back(&mut self) -> Option<T> {
        self.0.next_back().map(T::from_json)
    }
}

/// Defines views. Each line becomes a method that reads the field at its path as its type.
///
/// An `Option` of a view is `Some` if the field is a JSON object.
macro_rules! views {
    ($($(#[$doc:meta])* $view:ident { $($field:ident: $type:ty = $($key:literal)/+,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub(crate) struct $view<'a>(pub(crate) &'a Value);

        impl<'a> FromJson<'a> for $view<'a> {
            fn from_json(value: &'a Value) -> Self {
                Self(value)
            }
        }

        impl<'a> FromJson<'a> for Option<$view<'a>> {
            fn from_json(value: &'a Value) -> Self {
                value.is_object().then_some($view(value))
            }
        }

        impl<'a> $view<'a> {$(
            pub(crate) fn $field(self) -> $type {
                FromJson::from_json(&self.0$([$key])+)
            }
        )*}
    )*};
}
use views;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_of_a_surprising_type_reads_as_empty_and_spoils_no_other() {
        let pod = json!({"status": {"phase": 7, "initContainerStatuses": {}, "containerStatuses": [
            {"name": "app", "ready": "true", "restartCount": "3", "state": {"waiting": "yes"}},
        ]}});
        let pod = Pod(&pod);
        assert_eq!(pod.phase(), "");
        assert_eq!(pod.init_containers().count(), 0);
        let container = pod.containers().next().unwrap();
        assert_eq!(container.name(), "app");
        assert_eq!(container.restart_count(), 3);
        assert!(!container.is_ready() && container.waiting().is_none());
    }
}
