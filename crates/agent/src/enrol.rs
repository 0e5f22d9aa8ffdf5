//! An agent's membership of a hub: getting a certificate, and keeping it current.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use towline_api::link::{Hello, Reply};
use towline_api::{ClusterIdentity, ClusterName, Digest, HubUrl, JoinToken};
use towline_kube::Client;
use towline_pki::{Certificate, Credentials, Key};
use towline_runtime::Failure;

use crate::dial::{HubDialer, LinkStream, Setback, Way};
use crate::vault::{Enrolment, Saved, Vault};
use crate::{Retry, review};

/// Timers stand still while a machine sleeps, so the wall clock is read at least this often.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

pub(crate) struct Member {
    vault: Vault,
    dialer: HubDialer,
    enrolment: Enrolment,
    /// Where the last greeting was answered.
    hub: HubUrl,
}

impl Member {
    /// Loads the identity, or enrols. A join token other than the one last used enrols afresh.
    pub(crate) async fn establish(
        vault: Vault,
        dialer: HubDialer,
        join: Option<JoinToken>,
        cluster: Option<&Client>,
        identities: &[ClusterIdentity],
    ) -> Result<Self, Failure> {
        let saved = vault.load().await?;
        let used = saved.enrolment.as_ref().map(|enrolment| enrolment.join_token);
        let enrolment = match (join.filter(|token| Some(token.id) != used), saved.enrolment) {
            (None, Some(enrolment)) => enrolment,
            (None, None) => {
                return Err(Failure::input(format!(
                    "{vault} holds no identity yet, so TOWLINE_JOIN must hold a join token; \
                     get one with: towline cluster add NAME"
                )));
            }
            (Some(token), earlier) => {
                // Before the token is used up on an agent that cannot work.
                if let Some(cluster) = cluster {
                    review::check_own_rights(cluster).await?;
                }
                match (enrol(&vault, &dialer, &token, identities).await, earlier) {
                    (Ok(enrolment), None) => enrolment,
                    (Ok(enrolment), Some(earlier)) => {
                        tracing::warn!(
                            "that replaces its identity as cluster \"{}\"",
                            earlier.cluster
                        );
                        enrolment
                    }
                    (Err(setback), Some(earlier)) if setback.needs_enrolment() => {
                        tracing::warn!("{setback}; going on as cluster \"{}\"", earlier.cluster);
                        earlier
                    }
                    (Err(setback), _) => return Err(setback.into_failure()),
                }
            }
        };
        let hub = dialer.fixed.as_ref().unwrap_or(&enrolment.hub).clone();
        let member = Self { hub, vault, dialer, enrolment };
        member.keys()?;
        Ok(member)
    }

    pub(crate) fn cluster(&self) -> &ClusterName {
        &self.enrolment.cluster
    }

    /// Of the hub and the cluster's name there. It outlasts an enrolment, and the hub's CA.
    pub(crate) fn fingerprint(&self) -> towline_api::Fingerprint {
        let Enrolment { cluster, ca, first_ca, .. } = &self.enrolment;
        towline_pki::fingerprint(
            format!("{cluster} {}", first_ca.as_ref().unwrap_or(ca)).as_bytes(),
        )
    }

    pub(crate) fn hub(&self) -> &HubUrl {
        &self.hub
    }

    pub(crate) fn is_new(&self) -> bool {
        !self.enrolment.settled
    }

    pub(crate) async fn settle_in(&mut self) -> Result<(), Failure> {
        self.replace(Enrolment { settled: true, ..self.enrolment.clone() }).await
    }

    /// Saves first: using a new certificate retires the old one, which a restart would still find.
    async fn replace(&mut self, enrolment: Enrolment) -> Result<(), Failure> {
        self.vault.save(&Saved::new(Some(enrolment.clone()))).await?;
        self.enrolment = enrolment;
        Ok(())
    }

    fn keys(&self) -> Result<(Digest, Credentials), Failure> {
        let Enrolment { ca, certificate, key, .. } = &self.enrolment;
        let parse = || {
            Ok((
                Certificate::from_pem(ca)?.digest(),
                Credentials::new(&Certificate::all_from_pem(certificate)?, key)?,
            ))
        };
        parse().map_err(|problem: towline_pki::Error| self.vault.unusable(problem))
    }

    /// Tries the address that last worked, and then the one that the hub last announced.
    pub(crate) async fn greet(
        &mut self,
        hello: &Hello,
    ) -> Result<(Reply, LinkStream, Way), Setback> {
        let (pin, credentials) = self.keys()?;
        let mut url = self.dialer.fixed.as_ref().unwrap_or(&self.hub);
        let mut answer = self.dialer.greet(url, pin, Some(&credentials), hello).await;
        let other = [self.enrolment.announced.as_ref(), Some(&self.enrolment.hub)]
            .into_iter()
            .flatten()
            .find(|other| *other != url);
        if let (Err(first @ (Setback::Passing(_) | Setback::Setup(_))), Some(other), None) =
            (&answer, other, &self.dialer.fixed)
        {
            answer = match self.dialer.greet(other, pin, Some(&credentials), hello).await {
                Err(Setback::Passing(second)) => {
                    return Err(Setback::Passing(format!("{first}; {second}")));
                }
                Err(Setback::Setup(second)) => {
                    return Err(Setback::Passing(format!("{first}; {second}")));
                }
                answered => answered,
            };
            url = other;
        }
        self.hub = url.clone();
        answer
    }

    /// Gets a certificate for a new key, on a connection of its own, so the link is untouched.
    pub(crate) async fn renew(&mut self) -> Result<(), Setback> {
        let key = Key::generate().map_err(Failure::from)?;
        let hello = Hello::Renew { csr: key.request().map_err(Failure::from)? };
        let (Reply::Issued { certificate, ca, first_ca, renew_after, .. }, ..) =
            self.greet(&hello).await?
        else {
            return Err(Setback::unexpected_reply());
        };
        let renew_at = renew_after.after(Timestamp::now());
        self.replace(Enrolment {
            certificate,
            ca,
            first_ca,
            key: key.expose_pem(),
            renew_at,
            ..self.enrolment.clone()
        })
        .await?;
        tracing::info!("renewed the certificate");
        Ok(())
    }

    /// While a link lasts: remembers the hub's addresses, and renews whenever that is due.
    pub(crate) async fn keep_current(&mut self, announced: HubUrl) -> Infallible {
        if self.enrolment.hub != self.hub || self.enrolment.announced.as_ref() != Some(&announced) {
            let moved = Enrolment {
                hub: self.hub.clone(),
                announced: Some(announced),
                ..self.enrolment.clone()
            };
            if let Err(failure) = self.replace(moved).await {
                tracing::warn!("{failure}");
            }
        }
        let mut retry = Retry::default();
        loop {
            match Duration::try_from(self.enrolment.renew_at.duration_since(Timestamp::now())) {
                Ok(left) => tokio::time::sleep(left.min(CLOCK_CHECK)).await,
                Err(_) => match self.renew().await {
                    Ok(()) => retry = Retry::default(),
                    Err(setback) if setback.needs_enrolment() && self.adopt_newer().await => {}
                    Err(setback) => {
                        retry.after(&format!("cannot renew the certificate: {setback}")).await
                    }
                },
            }
        }
    }

    /// Takes up a certificate that another pod has put in the same Secret, if there is one.
    pub(crate) async fn adopt_newer(&mut self) -> bool {
        let stored = self.vault.load().await.ok().and_then(|saved| saved.enrolment);
        let newer = stored.filter(|stored| stored.certificate != self.enrolment.certificate);
        newer.map(|newer| self.enrolment = newer).is_some()
    }
}

async fn enrol(
    vault: &Vault,
    dialer: &HubDialer,
    token: &JoinToken,
    identities: &[ClusterIdentity],
) -> Result<Enrolment, Setback> {
    let saved =
        vault.propose(Key::generate().map_err(Failure::from)?.expose_pem(), token.id).await?;
    if let Some(done) = saved.enrolment.filter(|done| done.join_token == token.id) {
        return Ok(done);
    }
    let key = Key::from_pem(&saved.pending_key.unwrap_or_default())
        .map_err(|problem| vault.unusable(problem))?;

    let hub = dialer.fixed.as_ref().unwrap_or(&token.hub);
    let hello = Hello::Enrol {
        token: token.clone(),
        csr: key.request().map_err(Failure::from)?,
        identities: identities.to_vec(),
    };
    let mut retry = Retry::default();
    let reply = loop {
        match dialer.greet(hub, token.pin, None, &hello).await {
            Ok((reply, ..)) => break reply,
            Err(setback) if setback.needs_enrolment() || matches!(setback, Setback::Setup(_)) => {
                return Err(setback);
            }
            Err(setback) => retry.after(&setback).await,
        }
    };
    let Reply::Issued { cluster, certificate, ca, first_ca, renew_after } = reply else {
        return Err(Setback::unexpected_reply());
    };
    let enrolment = Enrolment {
        cluster,
        join_token: token.id,
        ca,
        first_ca,
        certificate,
        key: key.expose_pem(),
        renew_at: renew_after.after(Timestamp::now()),
        hub: hub.clone(),
        announced: None,
        settled: false,
    };
    vault.save(&Saved::new(Some(enrolment.clone()))).await?;
    tracing::info!("enrolled as cluster \"{}\"; the identity is in {vault}", enrolment.cluster);
    Ok(enrolment)
}
