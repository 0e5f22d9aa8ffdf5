//! Making a kubeconfig for whoever the client is.

use std::collections::HashSet;
use std::path::Path;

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

pub const DEFAULT_TOKEN_TTL: Period = Period::from_secs(90 * 86_400);

/// None stands for "never".
pub type Lifetime = Option<Period>;

pub struct KubeconfigRequest {
    /// With none, all that the caller reaches.
    pub clusters: Vec<ClusterName>,
    /// For an administrator, in place of its own.
    pub groups: Vec<Group>,
    pub ttl: Option<Lifetime>,
    /// The path of this program, to be run for a token in place of one that is embedded.
    pub plugin: Option<String>,
}

pub struct IssuedKubeconfig {
    pub kubeconfig: Kubeconfig,
    pub contexts: Vec<ClusterName>,
    /// None with a plugin.
    pub embedded: Option<EmbeddedToken>,
    pub warnings: Vec<String>,
}

pub struct EmbeddedToken {
    credential: Credential,
    pub expires: Option<Timestamp>,
    pub is_session: bool,
}

impl EmbeddedToken {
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

fn own_contexts(me: &Caller, named: &[ClusterName]) -> Result<Vec<Context>, Error> {
    let own = |name: &ClusterName| {
        me.clusters
            .iter()
            .find(|reach| reach.name == *name)
            .map(|reach| (name.clone(), reach.namespace.clone()))
    };
    let user = me.actor.user.as_ref().map(ToString::to_string).unwrap_or_default();
    match named {
        [] if me.clusters.is_empty() => Err(Error::NotGranted { user, cluster: None }),
        [] => Ok(me
            .clusters
            .iter()
            .map(|reach| (reach.name.clone(), reach.namespace.clone()))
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
    pub async fn kubeconfig(
        &self,
        mut wanted: KubeconfigRequest,
    ) -> Result<IssuedKubeconfig, Error> {
        let mut seen = HashSet::new();
        wanted.clusters.retain(|name| seen.insert(name.clone()));
        let me = self.whoami().await?;
        let is_administrator = me.role == Some(Role::Administrator);
        if !is_administrator && !wanted.groups.is_empty() {
            return Err(Failure::access("--group needs the hub's administrator role; leave it out for a kubeconfig of your own").into());
        }
        let issues_token = is_administrator
            && wanted.plugin.is_none()
            && (me.issuer.is_none() || !wanted.groups.is_empty());
        let contexts = if issues_token {
            self.any_contexts(&wanted.clusters).await?
        } else {
            let contexts = own_contexts(&me, &wanted.clusters);
            // The hub refuses this too, which puts the attempt and its reason in the audit log.
            if contexts.is_err() && me.issuer.is_some() {
                let clusters = Some(wanted.clusters.clone()).filter(|named| !named.is_empty());
                let _ = self.exchange(&NewSession { clusters, ..NewSession::default() }).await;
            }
            contexts?
        };
        let (ca, warning) = self.public_ca().await?;
        let mut warnings = Vec::from_iter(warning);

        let clusters = Some(wanted.clusters).filter(|named| !named.is_empty());
        let embedded = match &wanted.plugin {
            Some(_) => None,
            None if issues_token => {
                let groups =
                    if wanted.groups.is_empty() { vec![Group::admins()] } else { wanted.groups };
                let ttl = wanted.ttl.unwrap_or(Some(DEFAULT_TOKEN_TTL));
                Some(
                    self.issue_token(&NewToken { groups, clusters, ttl, ..NewToken::default() })
                        .await?
                        .into(),
                )
            }
            None => Some(self.own_token(&me, clusters, wanted.ttl, &mut warnings).await?),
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
                        wanted.plugin.as_deref().unwrap_or_default(),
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

    /// A session with no role, where the caller can get one, and otherwise its own credential.
    async fn own_token(
        &self,
        me: &Caller,
        clusters: Option<Vec<ClusterName>>,
        ttl: Option<Lifetime>,
        warnings: &mut Vec<String>,
    ) -> Result<EmbeddedToken, Error> {
        let credential = self.credential().await?;
        let session = NewSession { clusters, ttl: ttl.flatten(), with_role: false };
        let exchanged = match me.issuer {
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
                if status.code == 403 && me.role.is_none() => {}
            (Some(Err(error)), _) => return Err(error),
            (None, _) => {
                warnings.extend(me.role.map(|role| {
                    format!("the kubeconfig holds this very token, with its {role} role")
                }))
            }
        }
        if ttl.is_some() && me.issuer.is_none() {
            return Err(Failure::input("--ttl cannot change the life of this token, which the kubeconfig would hold as it is").into());
        }
        Ok(EmbeddedToken { credential, expires: me.expires, is_session: me.issuer.is_some() })
    }

    /// What kubectl's plugin prints. `hub` is where the token would be sent.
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
    /// Adds its contexts to the kubeconfig at `path`, which is made if it is missing.
    pub fn write_into(&self, path: &Path) -> Result<(), Failure> {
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
        self.kubeconfig.merge_into(&mut config).map_err(|problem| unusable(problem.to_string()))?;
        Ok(files::write_config(path, &yaml::write_for_kubectl(&config))?)
    }
}
