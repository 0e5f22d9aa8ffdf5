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

/// The compiled rule set that all hosts of an edge share.
pub struct InstalledRules {
    paths: Vec<PathBuf>,
    /// The text of the files that the rules were compiled from.
    pub sources: RuleSources,
    pub(crate) rules: Arc<RuleSet>,
    /// A firewall with only these rules.
    pub firewall: Arc<Firewall>,
}

/// Converts the problems of a rule set into a command's failure.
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

    /// Reads and compiles the rules in these files and folders.
    pub fn load(paths: &[PathBuf]) -> Result<Self, Diagnostics> {
        Self::compile(paths.to_vec(), RuleSources::read(paths))
    }

    /// Loads the rules for a command. Returns `None` if there are no paths.
    pub fn load_if_given(paths: &[PathBuf]) -> Result<Option<Self>, Failure> {
        let loaded = (!paths.is_empty()).then(|| Self::load(paths)).transpose();
        loaded.map_err(|problems| rules_failure(&problems))
    }

    pub(crate) fn announce(&self) {
        let all = self.firewall.rules();
        let active = self.firewall.active_rules();
        tracing::info!("the firewall has {all} rules, of which {active} are active");
    }

    /// Polls the files, and reports each new rule set or the reason why it is refused.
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
                    seen = sources;
                    is_new = true;
                }
            // The files must be unchanged for one interval, since a folder that is being copied is
            // incomplete.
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
