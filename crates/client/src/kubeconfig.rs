//! Builds a kubeconfig for the client's caller.

use std::collections::HashSet;
use std::path::Path;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use towline_api::v1::{Caller, IssuedToken, NewSession, NewToken, Role};
use towline_api::{
    ClusterName, Credential, Group, HubUrl, Kubeconfig, KubeconfigCluster, KubeconfigUser,
    Namespace, Period, TokenId,
};
use towline_kube::manifest;
use towline_pki::Certificate;
use towline_runtime::{Failure, files, yaml};

use crate::{Client, Error};

/// The default lifetime of the token that is issued for an administrator's kubeconfig.
pub const DEFAULT_TOKEN_TTL: Period = Period::from_secs(90 * 86_400);

/// A token's lifetime. `None` means that the token never expires.
pub type Lifetime = Option<Period>;

/// What a kubeconfig should contain.
pub struct KubeconfigRequest {
    /// The clusters to include. An empty list means every cluster that the caller reaches.
    pub clusters: Vec<ClusterName>,
    /// The groups of the token that is issued for an administrator. An empty list means the default.
    pub groups: Vec<Group>,
    /// The lifetime of the embedded token, or `None` for the default.
    pub ttl: Option<Lifetime>,
    /// The path of this program. If it is given, clients run the program to get a token, and no token is
    /// embedded.
    pub plugin: Option<String>,
    /// Is told why the namespace of a CI environment is not there yet.
    pub on_wait: fn(&Error),
}

/// A new kubeconfig, with what the user should be told about it.
pub struct IssuedKubeconfig {
    /// The kubeconfig itself.
    pub kubeconfig: Kubeconfig,
    /// The clusters for which the kubeconfig has a context.
    pub contexts: Vec<ClusterName>,
    /// The token in the kubeconfig, or `None` if the kubeconfig uses the credential plugin.
    pub embedded: Option<EmbeddedToken>,
    /// What the user should know before using the kubeconfig.
    pub warnings: Vec<String>,
}

/// The token that is written into a kubeconfig.
pub struct EmbeddedToken {
    credential: Credential,
    /// When the token expires, or `None` if it never does.
    pub expires: Option<Timestamp>,
    /// Whether the token's permissions come from Grants, as those of a session do.
    pub is_session: bool,
}

impl EmbeddedToken {
    /// Returns the id by which the token is revoked, or `None` for an ID token.
    pub fn id(&self) -> Option<TokenId> {
        match &self.credential {
            Credential::Hub(token) => Some(token.id),
            Credential::Id(_) => None,
        }
    }
}

impl From<IssuedToken> for EmbeddedToken {
    fn from(IssuedToken { token, expires }: IssuedToken) -> Self {
        Self { credential: Credential::Hub(token), expires, is_session: false }
    }
}

type Context = (ClusterName, Option<Namespace>);

fn own_contexts(caller: &Caller, named: &[ClusterName]) -> Result<Vec<Context>, Error> {
    let own = |name: &ClusterName| {
        caller
            .clusters
            .iter()
            .find(|cluster| cluster.name == *name)
            .map(|cluster| (name.clone(), cluster.namespace.clone()))
    };
    let user = caller.actor.user.as_ref().map(ToString::to_string).unwrap_or_default();
    match named {
        [] if caller.clusters.is_empty() => Err(Error::NotGranted { user, cluster: None }),
        [] => Ok(caller
            .clusters
            .iter()
            .map(|cluster| (cluster.name.clone(), cluster.namespace.clone()))
            .collect()),
        named => named
            .iter()
            .map(|name| {
                own(name).ok_or_else(|| Error::NotGranted {
                    user: user.clone(),
                    cluster: Some(name.clone()),
                })
            })
            .collect(),
    }
}

impl Client {
    /// Builds a kubeconfig. Unless it uses the plugin, an administrator's kubeconfig gets a new hub token, and
    /// other callers' kubeconfigs get a session or the caller's own credential. An administrator who logged in
    /// through an Issuer gets a new hub token only by asking for groups.
    pub async fn kubeconfig(
        &self,
        mut request: KubeconfigRequest,
    ) -> Result<IssuedKubeconfig, Error> {
        let mut seen = HashSet::new();
        request.clusters.retain(|name| seen.insert(name.clone()));
        let caller = self.whoami().await?;
        let is_administrator = caller.role == Some(Role::Administrator);
        if !is_administrator && !request.groups.is_empty() {
            return Err(Failure::access("--group needs the hub's administrator role; leave it out for a kubeconfig of your own").into());
        }
        let issues_token = is_administrator
            && request.plugin.is_none()
            && (caller.issuer.is_none() || !request.groups.is_empty());
        let contexts = if issues_token {
            self.any_contexts(&request.clusters).await?
        } else {
            let contexts = own_contexts(&caller, &request.clusters);
            // Ask the hub anyway, because its rejection puts the attempt and the reason in the audit log.
            if contexts.is_err() && caller.issuer.is_some() {
                let clusters = Some(request.clusters.clone()).filter(|named| !named.is_empty());
                let _ = self.exchange(&NewSession { clusters, ..NewSession::default() }).await;
            }
            contexts?
        };
        let (ca, warning) = self.public_ca().await?;
        let mut warnings = Vec::from_iter(warning);
        if !issues_token {
            warnings.extend(self.prepare_environments(&caller, &contexts, &request).await?);
        }

        let clusters = Some(request.clusters).filter(|named| !named.is_empty());
        let embedded = match &request.plugin {
            Some(_) => None,
            None if issues_token => {
                let groups =
                    if request.groups.is_empty() { vec![Group::admins()] } else { request.groups };
                let ttl = request.ttl.unwrap_or(Some(DEFAULT_TOKEN_TTL));
                Some(
                    self.issue_token(&NewToken { groups, clusters, ttl, ..NewToken::default() })
                        .await?
                        .into(),
                )
            }
            None => Some(self.own_token(&caller, clusters, request.ttl, &mut warnings).await?),
        };
        let url = &self.settings.url;
        let ca = ca.as_deref().map(Certificate::bundle);
        let variables = self.settings.variables();
        let mut kubeconfig = Kubeconfig::default();
        for (name, namespace) in &contexts {
            let user = match &embedded {
                Some(embedded) => KubeconfigUser::token(name, &embedded.credential),
                None => {
                    let arguments = ["credential", &url.to_string(), name.as_str(), "--no-config"];
                    let arguments = &arguments[..if self.settings.file.is_some() { 3 } else { 4 }];
                    KubeconfigUser::plugin(
                        request.plugin.as_deref().unwrap_or_default(),
                        arguments,
                        &variables,
                    )
                }
            };
            kubeconfig.add(
                name.as_str(),
                namespace.clone(),
                KubeconfigCluster::through_hub(url, name, ca.as_deref()),
                user,
            );
        }
        Ok(IssuedKubeconfig {
            kubeconfig,
            contexts: contexts.into_iter().map(|(name, _)| name).collect(),
            embedded,
            warnings,
        })
    }

    async fn any_contexts(&self, named: &[ClusterName]) -> Result<Vec<Context>, Error> {
        let names = match named {
            [] => self.clusters().await?.into_iter().map(|cluster| cluster.name).collect(),
            named => named.to_vec(),
        };
        if names.is_empty() {
            return Err(Failure::failed(
                "the hub has no clusters yet; add one with: towline cluster add NAME",
            )
            .into());
        }
        Ok(names.into_iter().map(|name| (name, None)).collect())
    }

    /// Makes the namespaces of the caller's CI environment in the clusters of `contexts`. A job that names no
    /// cluster may not use them all, so it is only warned of a failure in one of several.
    async fn prepare_environments(
        &self,
        caller: &Caller,
        contexts: &[Context],
        request: &KubeconfigRequest,
    ) -> Result<Vec<String>, Error> {
        let wanted = caller.clusters.iter().filter(|cluster| {
            cluster.is_environment && contexts.iter().any(|(name, _)| *name == cluster.name)
        });
        let wanted = Vec::from_iter(wanted.map(|cluster| &cluster.name));
        let making = Vec::from_iter(
            wanted.iter().map(|name| self.create_environment(name, request.on_wait)),
        );
        let outcomes: Vec<_> = stream::iter(making).buffered(8).collect().await;
        let mut warnings = Vec::new();
        for (name, outcome) in wanted.into_iter().zip(outcomes) {
            match outcome {
                Err(error) if !request.clusters.is_empty() || contexts.len() == 1 => {
                    return Err(error);
                }
                Err(error) => warnings
                    .push(format!("this job has no namespace in cluster \"{name}\": {error}")),
                Ok(_) => {}
            }
        }
        Ok(warnings)
    }

    /// Returns a session with no role if the caller can get one, and otherwise the caller's own credential.
    async fn own_token(
        &self,
        caller: &Caller,
        clusters: Option<Vec<ClusterName>>,
        ttl: Option<Lifetime>,
        warnings: &mut Vec<String>,
    ) -> Result<EmbeddedToken, Error> {
        let credential = self.credential().await?;
        let session = NewSession { clusters, ttl: ttl.flatten(), with_role: false };
        let exchanged = match caller.issuer {
            Some(_) => Some(self.exchange(&session).await),
            None => None,
        };
        match (exchanged, &credential) {
            (Some(Ok(issued)), _) => {
                return Ok(EmbeddedToken { is_session: true, ..issued.into() });
            }
            (Some(Err(error)), Credential::Id(_))
                if error.is_transient()
                    || matches!(&error, Error::Refused(status) if status.code == 429) =>
            {
                warnings.push(format!(
                    "the kubeconfig lasts only as long as the job's own token: {error}"
                ))
            }
            (Some(Err(Error::Refused(status))), Credential::Hub(_))
                if status.code == 403 && caller.role.is_none() => {}
            (Some(Err(error)), _) => return Err(error),
            (None, _) => {
                warnings.extend(caller.role.map(|role| {
                    format!("the kubeconfig holds this very token, with its {role} role")
                }))
            }
        }
        if ttl.is_some() && caller.issuer.is_none() {
            return Err(Failure::input("--ttl cannot change the life of this token, which the kubeconfig would hold as it is").into());
        }
        Ok(EmbeddedToken {
            credential,
            expires: caller.expires,
            is_session: caller.issuer.is_some(),
        })
    }

    /// Builds the `ExecCredential` that kubectl's credential plugin prints. `hub` is where kubectl would send
    /// the token, and must be this client's hub.
    pub async fn exec_credential(
        &self,
        hub: &HubUrl,
        cluster: &ClusterName,
    ) -> Result<Value, Error> {
        if *hub != self.settings.url {
            return Err(Failure::access(format!("this kubeconfig is for {hub}, but you are logged in to {}; run: towline login {hub}", self.settings.url)).into());
        }
        let credential = self.credential().await?;
        Ok(KubeconfigUser::exec_credential(
            cluster,
            &credential,
            crate::transport::expiry(&credential),
        ))
    }
}

impl IssuedKubeconfig {
    /// Merges the contexts into the kubeconfig at `path`, which is created if it is missing, and returns the current
    /// context. With `keeps_current`, a current context that is among these stays current.
    pub fn write_into(&self, path: &Path, keeps_current: bool) -> Result<&ClusterName, Failure> {
        let text = files::read_optional(path)?.unwrap_or_default();
        // A parser's message may quote the file.
        let unusable =
            |problem: String| files::Error::content(path, yaml::without_secrets(&problem));
        let mut values = manifest::values(&path.to_string_lossy(), &text)
            .map_err(|failure| unusable(failure.message))?;
        let mut config = values.pop().unwrap_or_else(|| serde_json::json!({}));
        if !values.is_empty() {
            return Err(unusable("it holds more than one document".to_owned()).into());
        }
        let kept = self
            .contexts
            .iter()
            .find(|name| keeps_current && config["current-context"] == name.as_str());
        let current = kept.unwrap_or(&self.contexts[0]);
        self.kubeconfig.merge_into(&mut config).map_err(|problem| unusable(problem.to_string()))?;
        config["current-context"] = current.as_str().into();
        files::write_config(path, &yaml::write_for_kubectl(&config))?;
        Ok(current)
    }
}
