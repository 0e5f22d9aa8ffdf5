//! What a route's other settings mean for its firewall, so that it does not refuse what they allow.

use std::fmt::Write;
use std::sync::Arc;

use towline_waf::{DEFAULT_REQUEST_BODY_LIMIT, Diagnostics, RuleSet, RuleSetScope, RuleSources};

use crate::settings::Settings;

/// The rules that follow from a route's settings, as SecLang.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct BaseRules(String);

impl BaseRules {
    pub(super) fn of(settings: &Settings) -> Self {
        let mut text = String::new();
        // A method with any other character could end the rule's quotes.
        let is_plain =
            |name: &&str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
        let methods = settings.access.methods.iter().map(http::Method::as_str).filter(is_plain);
        let methods = Vec::from_iter(methods).join(" ");
        if !methods.is_empty() {
            // The id is the one that CRS keeps for this.
            let actions = format!("id:900200,phase:1,nolog,setvar:'tx.allowed_methods={methods}'");
            let _ = writeln!(text, "SecAction \"{actions}\"");
        }
        let bytes = settings.max_body_bytes.map(|bytes| match u32::try_from(bytes) {
            Ok(0) | Err(_) => u32::MAX,
            Ok(bytes) => bytes,
        });
        if let Some(bytes) = bytes.filter(|bytes| *bytes as usize > DEFAULT_REQUEST_BODY_LIMIT) {
            let _ = writeln!(text, "SecRequestBodyLimit {bytes}");
        }
        Self(text)
    }

    pub(super) fn rules(&self) -> Result<Arc<RuleSet>, Diagnostics> {
        let mut sources = RuleSources::default();
        sources.add("the route's settings", &self.0, &|_| None);
        RuleSet::compile(&sources, RuleSetScope::Custom).map(Arc::new)
    }
}
