//! The terms on which a Grant holds only after a request.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Grant, MAX_CLAIMS, Patterns};
use crate::objects::{ValidationError, is_default, or_empty};
use crate::{ObjectName, Period};

const LONGEST: Period = Period::from_secs(30 * 86_400);
const MAX_APPROVALS: u8 = 10;

/// Makes a Grant give nothing until its holder has asked, and a reviewer has approved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApprovalPolicy {
    /// Who may approve and deny requests. Nobody reviews their own.
    pub reviewers: Reviewers,
    /// The longest time that a request may ask for, up to `30d`.
    pub max_duration: Period,
    /// How many different reviewers must approve, up to 10. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    approvals: Option<u8>,
    /// Whether a request may approve itself, as an emergency. It needs `notifier`. The default is `false`.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<bool>")]
    pub emergency: bool,
    /// The Notifier whose webhook is told of each request and decision. By default none is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notifier: Option<ObjectName>,
}

/// The people who review the requests for a Grant.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reviewers {
    /// The Issuer through which reviewers log in. The default is the Grant's Issuer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<ObjectName>,
    /// Patterns for a reviewer's claims, as in a Grant.
    pub claims: BTreeMap<String, Patterns>,
}

impl ApprovalPolicy {
    /// Returns how many reviewers must approve a request.
    pub fn required_approvals(&self) -> u8 {
        self.approvals.unwrap_or(1)
    }

    pub(super) fn check(&self) -> Result<(), ValidationError> {
        let invalid = |field, message: String| {
            Err(ValidationError::at(&["spec", "approval", field], message))
        };
        if !(1..=MAX_CLAIMS).contains(&self.reviewers.claims.len()) {
            return invalid("reviewers", format!("give 1 to {MAX_CLAIMS} claims, such as groups"));
        }
        if !(Period::from_secs(1)..=LONGEST).contains(&self.max_duration) {
            return invalid("maxDuration", format!("it must be from 1s to {LONGEST}"));
        }
        if !(1..=MAX_APPROVALS).contains(&self.required_approvals()) {
            return invalid("approvals", format!("it must be from 1 to {MAX_APPROVALS}"));
        }
        if self.emergency && self.notifier.is_none() {
            return invalid(
                "emergency",
                "name the Notifier that it alerts, in notifier".to_owned(),
            );
        }
        Ok(())
    }
}

impl Grant {
    /// Describes what the Grant gives beside groups in clusters, which a reviewer must know of.
    pub fn other_rights(&self) -> Vec<String> {
        let role = self.role.iter().map(|role| format!("the hub role {role}"));
        let actions =
            self.allow.iter().map(|action| format!("the right to {action:?}").to_lowercase());
        let apps = self.apps.iter().map(|app| format!("the app {app}"));
        let planes = self.planes.iter().map(|_| "the right to create planes".to_owned());
        let environments =
            self.environments.iter().map(|_| "a namespace for each environment".to_owned());
        role.chain(actions).chain(apps).chain(planes).chain(environments).collect()
    }

    /// Returns a Grant that gives nothing, and that matches the reviewers of this one.
    pub fn reviewers(&self) -> Option<Self> {
        let Reviewers { issuer, claims } = &self.approval.as_ref()?.reviewers;
        Some(Self {
            issuer: issuer.clone().unwrap_or_else(|| self.issuer.clone()),
            claims: claims.clone(),
            clusters: None,
            groups: Vec::new(),
            namespace: None,
            role: None,
            allow: Vec::new(),
            apps: Vec::new(),
            planes: None,
            environments: None,
            approval: None,
            require_recording: false,
            allow_admin: false,
        })
    }
}
