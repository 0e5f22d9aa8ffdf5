//! Dispatch from a [`Kind`] or a [`Spec`] to the [`Resource`] that implements it.

use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::object::{Manifest, read_as};
use super::{
    API_VERSION, Dependency, Kind, Object, Registered, Resource, Review, Selector, Spec, Table,
    ValidationError,
};
use crate::schema::unwrap_descriptions;
use crate::{ObjectName, ParseError};

/// Defines [`Kind`] and [`Spec`], each with one variant for each `module::Type` that is listed.
macro_rules! register {
    ($($module:ident::$kind:ident,)*) => {
        use $crate::objects::kind::{AnySpec, Descriptor};

        /// A kind of object that the hub stores.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum Kind {
            $(#[doc = concat!("The kind ", stringify!($kind), ".")] $kind,)*
        }

        /// The spec of an object of any kind.
        #[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
        #[serde(untagged)]
        #[allow(clippy::large_enum_variant, reason = "a hub holds few objects")]
        pub enum Spec {
            $(#[doc = concat!("The spec of the kind ", stringify!($kind), ".")] $kind($module::$kind),)*
        }

        impl Kind {
            /// Every kind, in the order of registration.
            pub const ALL: [Self; [$(Self::$kind),*].len()] = [$(Self::$kind),*];

            pub(super) fn descriptor(self) -> &'static Descriptor {
                match self {
                    $(Self::$kind => &const { Descriptor::of::<$module::$kind>() },)*
                }
            }
        }

        impl Spec {
            /// Returns the kind that this spec belongs to.
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind,)*
                }
            }

            pub(super) fn redact(&mut self) {
                match self {
                    $(Self::$kind(spec) => $crate::objects::Resource::redact(spec),)*
                }
            }

            pub(super) fn as_any(&self) -> &dyn AnySpec {
                match self {
                    $(Self::$kind(spec) => spec,)*
                }
            }
        }

        $(
            impl From<$module::$kind> for Spec {
                fn from(spec: $module::$kind) -> Self {
                    Self::$kind(spec)
                }
            }

            impl $crate::objects::Registered for $module::$kind {
                const KIND: Kind = Kind::$kind;

                fn from_spec(spec: &Spec) -> Option<&Self> {
                    if let Spec::$kind(spec) = spec { Some(spec) } else { None }
                }
            }
        )*
    };
}

pub(super) use register;

/// The constants and the static functions of a [`Resource`], as a value.
pub(super) struct Descriptor {
    name: &'static str,
    plural: &'static str,
    has_finalizer: bool,
    pub(super) max_objects: usize,
    pub(super) in_use_advice: &'static str,
    pub(super) read: fn(&Value) -> Result<Object, ValidationError>,
    schema: fn(&mut SchemaGenerator) -> Schema,
    table: fn(&[Value]) -> Table,
    describe: fn(&Value) -> Result<String, serde_json::Error>,
}

impl Descriptor {
    pub(super) const fn of<R: Registered>() -> Self {
        Self {
            name: R::NAME,
            plural: R::PLURAL,
            has_finalizer: R::HAS_FINALIZER,
            max_objects: R::MAX_OBJECTS,
            in_use_advice: R::IN_USE_ADVICE,
            read: read_as::<R>,
            schema: Manifest::<R>::json_schema,
            table: R::table,
            describe: R::describe,
        }
    }
}

/// The methods of a [`Resource`] that are called on a spec whose kind is not known.
pub(super) trait AnySpec {
    fn dependencies(&self) -> Vec<Dependency<'_>>;
    fn review(&self, name: &ObjectName, review: &Review<'_>) -> Vec<ValidationError>;
    fn cluster_selector(&self) -> Option<&Selector>;
}

impl<R: Resource> AnySpec for R {
    fn dependencies(&self) -> Vec<Dependency<'_>> {
        Resource::dependencies(self)
    }

    fn review(&self, name: &ObjectName, review: &Review<'_>) -> Vec<ValidationError> {
        Resource::review(self, name, review)
    }

    fn cluster_selector(&self) -> Option<&Selector> {
        Resource::cluster_selector(self)
    }
}

impl Spec {
    /// Lists the objects that this spec refers to.
    pub fn dependencies(&self) -> Vec<Dependency<'_>> {
        self.as_any().dependencies()
    }

    /// Returns the selector in `spec.clusters`, if the kind has one.
    pub fn cluster_selector(&self) -> Option<&Selector> {
        self.as_any().cluster_selector()
    }
}

impl Kind {
    /// Returns the lower-case name, such as `grant`.
    pub fn name(self) -> &'static str {
        self.descriptor().name
    }

    /// Returns the lower-case plural, such as `grants`.
    pub fn plural(self) -> &'static str {
        self.descriptor().plural
    }

    /// Says whether a deleted object stays in the store until its controller has cleaned up.
    pub fn has_finalizer(self) -> bool {
        self.descriptor().has_finalizer
    }

    /// Builds the table of `towline get KIND` from objects as the hub shows them.
    pub fn table(self, objects: &[Value]) -> Table {
        (self.descriptor().table)(objects)
    }

    /// Builds the text of `towline get KIND NAME` from an object as the hub shows it.
    pub fn describe(self, object: &Value) -> Result<String, serde_json::Error> {
        (self.descriptor().describe)(object)
    }

    /// Lists every kind in prose, as in `issuer, grant or addon`.
    pub fn list_all<T: fmt::Display>(spell: impl Fn(Self) -> T, conjunction: &str) -> String {
        let [first @ .., last] = Self::ALL.map(|kind| spell(kind).to_string());
        format!("{} {conjunction} {last}", first.join(", "))
    }

    /// Returns the JSON Schema of a file that holds one object of this kind.
    pub fn schema(self) -> Value {
        let mut generator = schemars::generate::SchemaSettings::draft07().into_generator();
        let mut schema = self.subschema(&mut generator);
        schema.insert("$schema".to_owned(), json!(generator.settings().meta_schema));
        schema.insert("definitions".to_owned(), generator.take_definitions(true).into());
        unwrap_descriptions(schema.to_value())
    }

    pub(super) fn subschema(self, generator: &mut SchemaGenerator) -> Schema {
        let mut schema = (self.descriptor().schema)(generator);
        schema.insert("title".to_owned(), json!(self));
        for (field, only) in [("apiVersion", json!(API_VERSION)), ("kind", json!(self))] {
            if let Some(property) = schema.pointer_mut(&format!("/properties/{field}")) {
                *property = json!({"const": only});
            }
        }
        schema
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Reads a kind as people type it on a command line: in any case, and singular or plural.
impl std::str::FromStr for Kind {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.to_lowercase();
        let known =
            Self::ALL.into_iter().find(|kind| [kind.name(), kind.plural()].contains(&&*lower));
        known.ok_or_else(|| {
            ParseError::value("kind", text, &format!("use {}", Self::list_all(Self::name, "or")))
        })
    }
}
