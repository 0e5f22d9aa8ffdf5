//! The rules of `--rules`, which are read again when their files change.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use towline_runtime::Failure;
use towline_waf::{Diagnostics, Firewall, Layers, RuleSet, RuleSetScope, RuleSources};

const INTERVAL: Duration = Duration::from_secs(1);

pub struct InstalledRules {
    paths: Vec<PathBuf>,
    pub sources: RuleSources,
    pub(crate) rules: Arc<RuleSet>,
    /// With no other rules.
    pub firewall: Arc<Firewall>,
}

/// Problems of a rule set, as a command's failure.
pub fn rules_failure(problems: &Diagnostics) -> Failure {
    let excerpt = problems.0.iter().map(ToString::to_string).collect();
    Failure { excerpt, ..Failure::input("the rules cannot be loaded") }
}

impl InstalledRules {
    fn compile(paths: Vec<PathBuf>, sources: RuleSources) -> Result<Self, Diagnostics> {
        let rules = Arc::new(RuleSet::compile(&sources, RuleSetScope::Installed)?);
        let firewall =
            Firewall::new(Layers { installed: Some(rules.clone()), ..Layers::default() })?;
        Ok(Self { paths, sources, rules, firewall: Arc::new(firewall) })
    }

    pub fn load(paths: &[PathBuf]) -> Result<Self, Diagnostics> {
        Self::compile(paths.to_vec(), RuleSources::read(paths))
    }

    /// None if there are no paths.
    pub fn load_if_given(paths: &[PathBuf]) -> Result<Option<Self>, Failure> {
        let loaded = (!paths.is_empty()).then(|| Self::load(paths)).transpose();
        loaded.map_err(|problems| rules_failure(&problems))
    }

    pub(crate) fn announce(&self) {
        let all = self.firewall.rules();
        let active = self.firewall.active_rules();
        tracing::info!("the firewall has {all} rules, of which {active} are active");
    }

    /// Reports each new set, or why it is refused.
    pub(crate) async fn follow(
        self,
        mut report: impl FnMut(Result<Arc<RuleSet>, Diagnostics>),
    ) -> Infallible {
        let paths = self.paths;
        let mut seen = self.sources;
        let mut is_new = false;
        drop((self.rules, self.firewall));
        loop {
            sleep(INTERVAL).await;
            if seen.has_changed() {
                let paths = paths.clone();
                if let Ok(sources) = spawn_blocking(move || RuleSources::read(&paths)).await {
                    (seen, is_new) = (sources, true);
                }
            // Only files that have stood still for a round: a folder that is being copied is half a set.
            } else if std::mem::take(&mut is_new) {
                let paths = paths.clone();
                let sources = seen.clone();
                if let Ok(loaded) = spawn_blocking(move || Self::compile(paths, sources)).await {
                    report(loaded.inspect(Self::announce).map(|loaded| loaded.rules));
                }
            }
        }
    }
}
