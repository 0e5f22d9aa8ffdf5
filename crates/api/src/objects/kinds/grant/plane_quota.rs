//! The planes that a grant's holders may make.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objects::{Kind, Object, Plane, ValidationError, is_default, or_empty};
use crate::{Labels, Period};

/// They are administrators of those planes, and may hibernate, back up and delete them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Allowance")]
pub struct PlaneQuota {
    /// Each name starts with this.
    pub prefix: String,
    /// How many may exist at once.
    pub quota: u16,
    /// Each one's labels in the fleet.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Each one's spec. Its maker may choose the version, networks, domain, hibernation and a shorter lifetime.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    pub template: Plane,
}

/// What a grant does not let a plane's creator choose. Each message completes "the grant gives …".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TemplateViolation {
    #[error("a lifetime of at most {most}")]
    Lifetime { most: Period },
    #[error("no choice of spec.{field}")]
    FixedField { field: String },
    #[error("no choice of labels")]
    Labels,
}

impl PlaneQuota {
    /// On a Plane: the grant under which it was made.
    pub const ANNOTATION: &str = "towline.dev/grant";

    pub(super) fn check(&self) -> Result<(), ValidationError> {
        if self.prefix.is_empty() || Plane::check_name(&format!("{}a", self.prefix)).is_err() {
            let rule = "it must be the start of a plane's name, such as pr-";
            return Err(ValidationError::at(&["spec", "planes", "prefix"], rule));
        }
        self.template.check(&["spec", "planes", "template"])
    }

    /// The template, with what its maker has chosen.
    pub fn plane_spec(&self, wanted: &Plane) -> Result<Plane, TemplateViolation> {
        fn chosen<T: Default + PartialEq + Clone>(wanted: &T, template: &T) -> T {
            if is_default(wanted) { template } else { wanted }.clone()
        }
        let template = &self.template;
        let spec = Plane {
            version: chosen(&wanted.version, &template.version),
            networks: chosen(&wanted.networks, &template.networks),
            domain: chosen(&wanted.domain, &template.domain),
            hibernation: chosen(&wanted.hibernation, &template.hibernation),
            lifetime: chosen(&wanted.lifetime, &template.lifetime),
            ..template.clone()
        };
        if let Some(most) = template.lifetime.filter(|most| spec.lifetime > Some(*most)) {
            return Err(TemplateViolation::Lifetime { most });
        }
        let asked = serde_json::json!(wanted);
        let given = serde_json::json!(spec);
        let refused =
            asked.as_object().into_iter().flatten().find(|(field, value)| given[field] != **value);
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
    fn a_maker_chooses_nothing_that_reaches_beyond_the_plane() {
        let template = json!({"hosted": {"cluster": "big"}, "lifetime": "8h"});
        let allowance: PlaneQuota =
            from_value(json!({"prefix": "pr-", "quota": 1, "template": template})).unwrap();
        let spec =
            |wanted| allowance.plane_spec(&from_value(wanted).unwrap()).map(|spec| json!(spec));
        assert_eq!(spec(json!({})), Ok(template));
        assert_eq!(
            spec(json!({"lifetime": "1h", "domain": "a.test"})),
            Ok(json!({"hosted": {"cluster": "big"}, "lifetime": "1h", "domain": "a.test"}))
        );
        for wanted in [
            json!({"lifetime": "9h"}),
            json!({"hosted": {"cluster": "prod"}}),
            json!({"images": {"towline": "mine"}}),
            json!({"extensions": [{"name": "dear"}]}),
            json!({"dnsName": "bank.test"}),
            json!({"backup": {"schedule": "* * * * *"}}),
        ] {
            assert!(spec(wanted.clone()).is_err(), "{wanted}");
        }
    }
}
