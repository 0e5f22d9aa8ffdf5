//! Finding a cluster the way kubectl does.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use kube_client::Config;
use kube_client::config::{KubeConfigOptions, Kubeconfig};

use crate::error::{ConfigError, ConfigProblem, Error, Redacted};

/// Where a cluster's address and credentials are.
#[derive(Debug, Clone)]
pub enum ConfigSource {
    /// Kubeconfig files on disk.
    Kubeconfig {
        /// The files to merge. Where they disagree, the first wins.
        files: Vec<PathBuf>,
        /// The context to use, or `None` for the current context.
        context: Option<String>,
    },
    /// A kubeconfig that this process has made, and keeps in memory.
    InMemory {
        /// The parsed kubeconfig.
        config: Arc<Kubeconfig>,
        /// The context to use, or `None` for the current context.
        context: Option<String>,
    },
    /// The service account of the pod that this process runs in.
    Pod,
}

impl ConfigSource {
    /// Chooses `file`, or else `KUBECONFIG`, or else `~/.kube/config`, or else the pod's service account.
    pub fn find(file: Option<PathBuf>, context: Option<String>) -> Result<Self, Error> {
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let files: Vec<PathBuf> = match (file, listed) {
            (Some(file), _) => vec![file],
            (None, Some(list)) => {
                std::env::split_paths(&list).filter(|file| file.exists()).collect()
            }
            (None, None) => std::env::home_dir()
                .map(|home| home.join(".kube/config"))
                .into_iter()
                .filter(|file| file.exists())
                .collect(),
        };
        if !files.is_empty() {
            Ok(Self::Kubeconfig { files, context })
        } else if context.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            Ok(Self::Pod)
        } else {
            Err(ConfigError::NotFound.into())
        }
    }

    /// Uses the current context of the kubeconfig at `path`.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::Kubeconfig { files: vec![path.into()], context: None }
    }

    /// Uses the current context of a kubeconfig that towline has built.
    pub fn in_memory(config: &towline_api::Kubeconfig) -> Result<Self, Error> {
        let config = serde_json::from_value(serde_json::json!(config));
        Ok(Self::InMemory { config: config.map_err(|_| ConfigError::NotBuilt)?, context: None })
    }

    /// Returns the same source with another context. A pod's service account has no contexts, and stays as
    /// it is.
    #[must_use]
    pub fn with_context(&self, name: &str) -> Self {
        let mut same = self.clone();
        if let Self::Kubeconfig { context, .. } | Self::InMemory { context, .. } = &mut same {
            *context = Some(name.to_owned());
        }
        same
    }

    /// Returns the name of the context in use. It is `None` for a source that is not a file.
    pub fn context(&self) -> Option<String> {
        let Self::Kubeconfig { files, context } = self else { return None };
        context.clone().or_else(|| {
            files.iter().find_map(|file| Kubeconfig::read_from(file).ok()?.current_context)
        })
    }

    /// Reads the names of all contexts. A source that is not a file has none.
    pub fn contexts(&self) -> Result<BTreeSet<String>, Error> {
        let Self::Kubeconfig { files, .. } = self else { return Ok(BTreeSet::new()) };
        let mut names = BTreeSet::new();
        for file in files {
            let config = Kubeconfig::read_from(file)
                .map_err(|error| self.unusable(ConfigProblem::Kubeconfig(Redacted(error))))?;
            names.extend(config.contexts.into_iter().map(|entry| entry.name));
        }
        Ok(names)
    }

    pub(crate) fn unusable(&self, problem: ConfigProblem) -> Error {
        ConfigError::Unusable { origin: self.to_string(), problem }.into()
    }

    /// Loads the configuration, and also returns the `proxy-url` that the kubeconfig itself sets.
    pub(crate) async fn load(&self) -> Result<(Config, Option<String>), Error> {
        let explain = |error| self.unusable(ConfigProblem::Kubeconfig(Redacted(error)));
        let (merged, context) = match self {
            Self::Pod => {
                return Ok((
                    Config::incluster()
                        .map_err(|error| self.unusable(ConfigProblem::library(error)))?,
                    None,
                ));
            }
            Self::InMemory { config, context } => ((**config).clone(), context),
            Self::Kubeconfig { files, context } => {
                let merge = |all: Kubeconfig, file| all.merge(Kubeconfig::read_from(file)?);
                (files.iter().try_fold(Kubeconfig::default(), merge).map_err(explain)?, context)
            }
        };
        if merged.contexts.is_empty() {
            return Err(self.unusable(ConfigProblem::NoContexts));
        }
        let name = context.as_ref().or(merged.current_context.as_ref());
        let chosen = merged
            .contexts
            .iter()
            .find(|entry| Some(&entry.name) == name)
            .and_then(|entry| entry.context.as_ref());
        if let Some(user) =
            chosen.and_then(|chosen| chosen.user.as_ref()).filter(|user| !user.is_empty())
            && !merged.auth_infos.iter().any(|entry| entry.name == *user)
        {
            return Err(self.unusable(ConfigProblem::NoSuchUser(user.clone())));
        }
        let cluster = merged
            .clusters
            .iter()
            .find(|entry| Some(&entry.name) == chosen.map(|chosen| &chosen.cluster));
        let proxy = cluster
            .and_then(|entry| entry.cluster.as_ref()?.proxy_url.clone())
            .filter(|url| !url.is_empty());
        let options =
            KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(merged, &options).await.map_err(explain)?;
        if let Self::Kubeconfig { files, .. } = self {
            super::oidc::renew_if_due(&mut config.auth_info, files).await?;
        }
        Ok((config, proxy))
    }
}

impl fmt::Display for ConfigSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kubeconfig { files, .. } => {
                let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
                write!(f, "the kubeconfig {}", names.join(":"))
            }
            Self::InMemory { .. } => f.write_str("the hub's kubeconfig"),
            Self::Pod => f.write_str("the pod's service account"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn problem(text: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let error = ConfigSource::file(file.path()).load().await.unwrap_err();
        assert!(!format!("{error:?}").contains("hunter2"), "{error:?}");
        error.to_string()
    }

    #[tokio::test]
    async fn a_broken_kubeconfig_is_not_quoted() {
        let problem = problem("users:\n- name: a\n  user:\n    token: hunter2\n   oops: [\n").await;
        assert!(problem.contains("line 5") && !problem.contains("hunter2"), "{problem}");
    }

    #[tokio::test]
    async fn a_missing_user_is_not_taken_for_anonymous() {
        let text = "current-context: a\ncontexts: [{name: a, context: {cluster: c, user: gone}}]\n";
        assert!(problem(text).await.ends_with("it has no user \"gone\""));
    }
}
