//! The planes that a Grant's callers may create.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::{Kind, Object, Plane, ValidationError, is_default, or_empty};
use crate::{Labels, Period};

/// The planes that a Grant's callers may create. The callers administer those planes, and may hibernate, back
/// up and delete them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Allowance")]
pub struct PlaneQuota {
    /// The text that each plane's name must start with, such as `pr-`.
    pub prefix: String,
    /// How many planes may exist under this Grant at once.
    pub quota: u16,
    /// The labels that each plane's cluster gets. By default there are none.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// The spec of each plane. A plane's creator may choose only the version, the networks, the domain, the
    /// hibernation settings and a shorter lifetime. The default is an empty spec.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub template: Plane,
}

/// What a grant does not let a plane's creator choose. Each message completes "the grant gives …".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TemplateViolation {
    /// The requested lifetime is longer than the template's.
    #[error("a lifetime of at most {most}")]
    Lifetime {
        /// The template's lifetime.
        most: Period,
    },
    /// The request sets a field that only the template may set.
    #[error("no choice of spec.{field}")]
    FixedField {
        /// The field's key in the spec.
        field: String,
    },
    /// The request sets labels, which only the Grant may set.
    #[error("no choice of labels")]
    Labels,
}

impl PlaneQuota {
    /// The annotation on a Plane that names the Grant under which the Plane was created.
    pub const ANNOTATION: &str = "towline.dev/grant";

    pub(super) fn check(&self) -> Result<(), ValidationError> {
        if self.prefix.is_empty() || Plane::check_name(&format!("{}a", self.prefix)).is_err() {
            let rule = "it must be the start of a plane's name, such as pr-";
            return Err(ValidationError::at(&["spec", "planes", "prefix"], rule));
        }
        self.template.check(&["spec", "planes", "template"])
    }

    /// Returns the template, overlaid with the fields that the plane's creator has chosen and may choose.
    pub fn plane_spec(&self, requested: &Plane) -> Result<Plane, TemplateViolation> {
        fn chosen<T: Default + PartialEq + Clone>(requested: &T, template: &T) -> T {
            if is_default(requested) { template } else { requested }.clone()
        }
        let template = &self.template;
        let spec = Plane {
            version: chosen(&requested.version, &template.version),
            networks: chosen(&requested.networks, &template.networks),
            domain: chosen(&requested.domain, &template.domain),
            hibernation: chosen(&requested.hibernation, &template.hibernation),
            lifetime: chosen(&requested.lifetime, &template.lifetime),
            ..template.clone()
        };
        if let Some(most) = template.lifetime.filter(|most| spec.lifetime > Some(*most)) {
            return Err(TemplateViolation::Lifetime { most });
        }
        let requested_json = serde_json::json!(requested);
        let allowed_json = serde_json::json!(spec);
        let refused = requested_json
            .as_object()
            .into_iter()
            .flatten()
            .find(|(field, value)| allowed_json[field] != **value);
        refused.map_or(Ok(spec), |(field, _)| {
            Err(TemplateViolation::FixedField { field: field.clone() })
        })
    }
}

impl Object {
    /// Returns the name of the grant under which a Plane was made.
    pub fn creating_grant(&self) -> Option<&str> {
        let annotations =
            self.metadata.annotations.as_ref().filter(|_| self.kind() == Kind::Plane)?;
        let found = annotations.iter().find(|(key, _)| key.as_str() == PlaneQuota::ANNOTATION);
        found.map(|(_, grant)| grant.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_creator_chooses_nothing_that_reaches_beyond_the_plane() {
        let template = json!({"hosted": {"cluster": "big"}, "lifetime": "8h"});
        let quota: PlaneQuota =
            from_value(json!({"prefix": "pr-", "quota": 1, "template": template})).unwrap();
        let spec =
            |requested| quota.plane_spec(&from_value(requested).unwrap()).map(|spec| json!(spec));
        assert_eq!(spec(json!({})), Ok(template));
        assert_eq!(
            spec(json!({"lifetime": "1h", "domain": "a.test"})),
            Ok(json!({"hosted": {"cluster": "big"}, "lifetime": "1h", "domain": "a.test"}))
        );
        for requested in [
            json!({"lifetime": "9h"}),
            json!({"hosted": {"cluster": "prod"}}),
            json!({"images": {"towline": "mine"}}),
            json!({"extensions": [{"name": "dear"}]}),
            json!({"dnsName": "bank.test"}),
            json!({"backup": {"schedule": "* * * * *"}}),
        ] {
            assert!(spec(requested.clone()).is_err(), "{requested}");
        }
    }
}
