//! What a route's other settings mean for its firewall, so that it does not refuse what they allow.

use std::fmt::Write;
use std::sync::Arc;

use towline_waf::{Problems, Rules, Scope, Sources, USUAL_BODY_BYTES};

use crate::settings::Settings;

/// As SecLang.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct BaseRules(String);

impl BaseRules {
    pub(super) fn of(settings: &Settings) -> Self {
        let mut text = String::new();
        // Any other could end the rule's quotes.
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
        if let Some(bytes) = bytes.filter(|bytes| *bytes as usize > USUAL_BODY_BYTES) {
            let _ = writeln!(text, "SecRequestBodyLimit {bytes}");
        }
        Self(text)
    }

    pub(super) fn rules(&self) -> Result<Arc<Rules>, Problems> {
        let mut sources = Sources::default();
        sources.add("the route's settings", &self.0, &|_| None);
        Rules::compile(&sources, Scope::Custom).map(Arc::new)
    }
}
