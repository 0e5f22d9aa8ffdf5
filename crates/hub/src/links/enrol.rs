//! Deciding which agents get a certificate, and which get a link.

use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use towline_api::link::{
    ChannelBinding, Hello, HelloReply, LinkAddress, Rejection, RequiredAction, Resumption,
};
use towline_api::v1::IssuedJoinToken;
use towline_api::{
    AgentPrincipal, ClusterId, ClusterIdentity, Digest, Generation, JoinToken, NodeName, Period,
    Principal, ReplicaId, Status,
};
use towline_pki::{Certificate, CertificateProfile, PublicKey, Usage, digest, random};
use towline_store::{
    CertificateStatus, Enrolment, JoinRejection, JoinTokenRecord, LinkRecord, Store,
};

use crate::certificates::Certificates;
use crate::database::{now_millis, store_call};
use crate::error::internal_error;
use crate::fleet::{AgentProcess, Cluster, Fleet};
use crate::limits;
use crate::mirror::Mirror;

/// An agent that has shown a valid certificate and offered a link.
pub(crate) struct LinkOffer {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) record: LinkRecord,
    pub(crate) process: AgentProcess,
    pub(crate) authority: Digest,
    pub(crate) knows_compression: bool,
    /// The worker's node. This is `None` for a cluster's agent.
    pub(crate) node: Option<NodeName>,
}

/// Issues join tokens, and answers agents' greetings.
pub(crate) struct Enroller {
    pub(crate) store: Arc<Store>,
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) certificates: Arc<Certificates>,
    pub(crate) replica: ReplicaId,
    pub(crate) agent_certificate_ttl: Period,
    pub(crate) resume_timeout: Period,
    pub(crate) binds_links: bool,
}

/// An agent whose certificate is of the current generation.
struct KnownAgent {
    cluster: Arc<Cluster>,
    agent: AgentPrincipal,
    enrolled: Timestamp,
    /// The worker's node. This is `None` for a cluster's agent.
    node: Option<NodeName>,
}

impl Enroller {
    pub(crate) async fn issue_join_token(
        &self,
        cluster: ClusterId,
        ttl: Period,
        node: Option<NodeName>,
    ) -> Result<IssuedJoinToken, Status> {
        check_join_ttl(ttl)?;
        if store_call(self.store.count_unused_join_tokens(cluster, now_millis())).await?
            >= limits::OPEN_JOIN_TOKENS
        {
            let message = format!(
                "the cluster has {} unused join tokens, its limit; use one, or let some expire",
                limits::OPEN_JOIN_TOKENS
            );
            return Err(Status::new(StatusCode::CONFLICT, message));
        }
        let pin = self.certificates.authority().certificate().digest();
        let token =
            JoinToken { id: random(), secret: random(), pin, hub: self.certificates.url().clone() };
        let record = JoinTokenRecord {
            id: token.id,
            cluster,
            digest: digest(token.secret.expose()),
            expires: ttl.after(now_millis()),
            node,
        };
        store_call(self.store.add_join_token(&record)).await?;
        Ok(IssuedJoinToken { token, expires: record.expires })
    }

    /// Answers an agent's greeting. The inner TLS has checked the signature of the `presented` certificate,
    /// but not its dates. `outer` is the outer TLS session, as the hub sees it.
    pub(crate) async fn answer(
        &self,
        presented: Option<&Certificate>,
        outer: Option<ChannelBinding>,
        hello: Hello,
    ) -> Result<(HelloReply, Option<LinkOffer>), Rejection> {
        match hello {
            Hello::Enrol { token, csr, identities } => {
                Ok((self.enrol(&token, &public_key(&csr)?, &identities).await?, None))
            }
            Hello::Renew { csr } => {
                let KnownAgent { cluster, agent, node, .. } = self.admit(presented).await?;
                let next = AgentPrincipal { generation: agent.generation.next(), ..agent };
                Ok((self.certify(&cluster, next, node.is_some(), &public_key(&csr)?)?, None))
            }
            Hello::Link {
                instance,
                version,
                is_exclusive,
                worker,
                identities,
                compression,
                binding,
            } => {
                let KnownAgent { cluster, agent, enrolled, node } = self.admit(presented).await?;
                if worker != node.is_some() {
                    return Err(needs_enrolment(
                        "a worker's token is for towline worker, and any other for towline agent",
                    ));
                }
                let renew = |why: &str| {
                    Err(Rejection {
                        action: RequiredAction::Renew,
                        message: format!("the agent's certificate {why}"),
                    })
                };
                let current = self.certificates.authority();
                let authority = current.certificate().digest();
                if presented.is_none_or(|certificate| certificate.not_after() < Timestamp::now()) {
                    return renew("had expired");
                }
                if presented
                    .is_none_or(|certificate| !certificate.names_as_issuer(current.certificate()))
                {
                    return renew("was from an earlier CA");
                }
                if !store_call(self.store.bind_identity(agent.cluster, &identities))
                    .await
                    .map_err(retry_later)?
                {
                    return Err(other_cluster(&cluster));
                }
                if current.trusted().len() > 1 {
                    store_call(self.store.set_authority(agent.agent, authority))
                        .await
                        .map_err(retry_later)?;
                }
                let record =
                    LinkRecord { link: random(), cluster: agent.cluster, version, enrolled };
                let address = LinkAddress { replica: self.replica, link: record.link };
                let resumption = Resumption { address, timeout: self.resume_timeout };
                let process = AgentProcess { agent: agent.agent, instance, is_exclusive };
                let is_bound = self.binds_links && outer.is_some() && outer == binding;
                Ok((
                    HelloReply::Linked {
                        url: self.certificates.url().clone(),
                        resumption,
                        is_bound,
                    },
                    Some(LinkOffer {
                        cluster,
                        record,
                        process,
                        authority,
                        node,
                        knows_compression: compression,
                    }),
                ))
            }
        }
    }

    /// Looks up an agent's cluster. An agent stops for good when it is told that its cluster is gone, so a
    /// miss is confirmed with the store.
    async fn find(&self, id: ClusterId) -> Result<Arc<Cluster>, Rejection> {
        if self.fleet.by_id(id).is_none() || self.mirror.outage().is_some() {
            self.mirror.sync().await.map_err(retry_later)?;
        }
        self.fleet.by_id(id).ok_or_else(removed)
    }

    async fn enrol(
        &self,
        token: &JoinToken,
        key: &PublicKey,
        identities: &[ClusterIdentity],
    ) -> Result<HelloReply, Rejection> {
        let attempt = Enrolment {
            token: token.id,
            digest: digest(token.secret.expose()),
            key: key.digest(),
            agent: random(),
        };
        match store_call(self.store.enrol(attempt, identities, now_millis()))
            .await
            .map_err(retry_later)?
        {
            Ok((id, agent)) => {
                let cluster = self.find(id).await?;
                tracing::info!("enrolled agent {agent} for cluster \"{}\"", cluster.record.name);
                let is_worker =
                    store_call(self.store.node_of(agent)).await.map_err(retry_later)?.is_some();
                self.certify(
                    &cluster,
                    AgentPrincipal { cluster: id, agent, generation: Generation::default() },
                    is_worker,
                    key,
                )
            }
            Err(JoinRejection::Used(id)) => {
                Err(needs_token(&*self.find(id).await?, "the join token was already used"))
            }
            Err(JoinRejection::Expired(id, at)) => Err(needs_token(
                &*self.find(id).await?,
                &format!("the join token expired at {at:.0}"),
            )),
            Err(JoinRejection::OtherCluster(id)) => Err(other_cluster(&*self.find(id).await?)),
            Err(JoinRejection::Unknown) => Err(needs_enrolment(
                "the join token is unknown, so it is wrong or long expired, or its cluster was removed; \
             get a new one with: towline cluster token NAME",
            )),
        }
    }

    /// Checks the role, the cluster and the generation of a certificate.
    async fn admit(&self, presented: Option<&Certificate>) -> Result<KnownAgent, Rejection> {
        let (agent, node) = match presented.and_then(Certificate::principal) {
            Some(Principal::Agent(agent)) => (agent, None),
            Some(Principal::Worker(agent)) => {
                let node =
                    store_call(self.store.node_of(agent.agent)).await.map_err(retry_later)?;
                (agent, Some(node.ok_or_else(|| needs_enrolment("this worker was removed from its plane; to add it again, run: towline plane join"))?))
            }
            _ => return Err(needs_enrolment("no agent's certificate was shown")),
        };
        let cluster = self.find(agent.cluster).await?;
        match store_call(self.store.check_certificate(agent)).await.map_err(retry_later)? {
            CertificateStatus::Current { enrolled } => {
                Ok(KnownAgent { cluster, agent, enrolled, node })
            }
            CertificateStatus::Superseded => Err(needs_token(
                &cluster,
                "another copy of this agent has since renewed its certificate",
            )),
            CertificateStatus::Revoked if cluster.is_rebuilt() => Err(needs_token(
                &cluster,
                "the cluster was declared rebuilt, which revoked this agent",
            )),
            CertificateStatus::Revoked => {
                Err(needs_token(&cluster, "the hub has no record of this agent"))
            }
        }
    }

    fn certify(
        &self,
        cluster: &Cluster,
        agent: AgentPrincipal,
        is_worker: bool,
        key: &PublicKey,
    ) -> Result<HelloReply, Rejection> {
        let authority = self.certificates.authority();
        let ttl = self.agent_certificate_ttl;
        let base = CertificateProfile::new(cluster.record.name.as_str(), Usage::Client, ttl);
        let certificate = authority
            .issue(
                key,
                &CertificateProfile {
                    principal: Some(if is_worker {
                        Principal::Worker(agent)
                    } else {
                        Principal::Agent(agent)
                    }),
                    ..base
                },
            )
            .map_err(|error| retry_later(internal_error(error)))?;
        // An agent renews after a half to two thirds of the lifetime, so that agents which enrolled together
        // renew at different times.
        let share =
            0.5 + f64::from(u16::from_be_bytes(random::<2, _>())) / f64::from(u16::MAX) / 6.0;
        Ok(HelloReply::Issued {
            cluster: cluster.record.name.clone(),
            certificate: certificate.to_pem(),
            ca: authority.certificate().to_pem(),
            first_ca: Some(authority.first())
                .filter(|first| *first != authority.certificate())
                .map(Certificate::to_pem),
            renew_after: ttl.duration().mul_f64(share).into(),
        })
    }
}

pub(crate) fn check_join_ttl(ttl: Period) -> Result<(), Status> {
    if (Period::from_secs(1)..=limits::JOIN_TOKEN_TTL).contains(&ttl) {
        return Ok(());
    }
    Err(Status::bad_request(format!(
        "a join token lasts from 1s to {}, not {ttl}",
        limits::JOIN_TOKEN_TTL
    )))
}

fn needs_enrolment(message: &str) -> Rejection {
    Rejection { action: RequiredAction::Enrol, message: message.to_owned() }
}

fn retry_later(status: Status) -> Rejection {
    Rejection { action: RequiredAction::Retry, message: status.message }
}

/// Returns a rejection that a new join token fixes, and records the reason where the cluster's callers will
/// see it.
fn needs_token(cluster: &Cluster, why: &str) -> Rejection {
    cluster.record_rejection(why);
    needs_enrolment(&format!(
        "{why}; get a new join token with: towline cluster token {}",
        cluster.record.name
    ))
}

fn other_cluster(cluster: &Cluster) -> Rejection {
    let name = &cluster.record.name;
    cluster.record_rejection("an agent was refused, since it serves another Kubernetes cluster");
    needs_enrolment(&format!(
        "this is not the Kubernetes cluster that enrolled as \"{name}\"; check the agent's kubeconfig and context, \
         and that it may get the namespace kube-system. If the cluster was rebuilt, get a join token with: \
         towline cluster token {name} --rebuilt"
    ))
}

fn removed() -> Rejection {
    needs_enrolment(
        "this agent's cluster was removed from the hub; to add it again, run: towline cluster add NAME",
    )
}

fn public_key(csr: &str) -> Result<PublicKey, Rejection> {
    PublicKey::from_request(csr)
        .map_err(|_| needs_enrolment("the agent's certificate request is not correctly signed"))
}
