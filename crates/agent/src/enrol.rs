//! An agent's enrolment with a hub: getting a certificate, and renewing it.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use towline_api::link::{Hello, HelloReply};
use towline_api::{ClusterIdentity, ClusterName, Digest, HubUrl, JoinToken};
use towline_kube::Client;
use towline_pki::{Certificate, Credentials, Key};
use towline_runtime::Failure;

use crate::dial::{HubDialer, HubEndpoint, InnerTls};
use crate::error::HubError;
use crate::identity_store::{Enrolment, IdentityStore, StoredIdentity};
use crate::impersonation::check_own_rights;
use crate::retry::LoggedBackoff;

/// Timers stand still while a machine sleeps, so the wall clock is read at least this often.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct EnrolledAgent {
    store: IdentityStore,
    dialer: HubDialer,
    enrolment: Enrolment,
    /// The address at which the hub last answered a handshake.
    hub: HubUrl,
}

impl EnrolledAgent {
    /// Loads the identity, or enrols. A join token other than the one last used enrols afresh.
    pub(crate) async fn load_or_enrol(
        store: IdentityStore,
        dialer: HubDialer,
        join: Option<JoinToken>,
        cluster: Option<&Client>,
        identities: &[ClusterIdentity],
    ) -> Result<Self, Failure> {
        let stored = store.load().await?;
        let used = stored.enrolment.as_ref().map(|enrolment| enrolment.join_token);
        let enrolment = match (join.filter(|token| Some(token.id) != used), stored.enrolment) {
            (None, Some(enrolment)) => enrolment,
            (None, None) => {
                return Err(Failure::input(format!(
                    "{store} holds no identity yet, so TOWLINE_JOIN must hold a join token; \
                     get one with: towline cluster add NAME"
                )));
            }
            (Some(token), earlier) => {
                // Check first, so that the token is not used up by an agent that cannot work.
                if let Some(cluster) = cluster {
                    check_own_rights(cluster).await?;
                }
                match (enrol(&store, &dialer, &token, identities).await, earlier) {
                    (Ok(enrolment), None) => enrolment,
                    (Ok(enrolment), Some(earlier)) => {
                        tracing::warn!(
                            "that replaces its identity as cluster \"{}\"",
                            earlier.cluster
                        );
                        enrolment
                    }
                    (Err(error), Some(earlier)) if error.needs_enrolment() => {
                        tracing::warn!("{error}; going on as cluster \"{}\"", earlier.cluster);
                        earlier
                    }
                    (Err(error), _) => return Err(error.into_failure()),
                }
            }
        };
        let hub = dialer.url_override.as_ref().unwrap_or(&enrolment.hub).clone();
        let agent = Self { hub, store, dialer, enrolment };
        agent.keys()?;
        Ok(agent)
    }

    pub(crate) fn cluster(&self) -> &ClusterName {
        &self.enrolment.cluster
    }

    /// Identifies the hub and the cluster's name there. The value survives a new enrolment and a CA rotation.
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
        !self.enrolment.is_bootstrapped
    }

    pub(crate) async fn mark_bootstrapped(&mut self) -> Result<(), Failure> {
        self.replace(Enrolment { is_bootstrapped: true, ..self.enrolment.clone() }).await
    }

    /// Saves the enrolment before using it. Using a new certificate retires the old certificate, which a
    /// restart would otherwise load.
    async fn replace(&mut self, enrolment: Enrolment) -> Result<(), Failure> {
        self.store.save(&StoredIdentity::new(Some(enrolment.clone()))).await?;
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
        parse().map_err(|problem: towline_pki::Error| self.store.unusable(problem))
    }

    /// Tries the address that last worked, and then the one that the hub last announced.
    pub(crate) async fn handshake(
        &mut self,
        hello: &mut Hello,
    ) -> Result<(HelloReply, InnerTls, HubEndpoint), HubError> {
        let (pin, credentials) = self.keys()?;
        let mut url = self.dialer.url_override.as_ref().unwrap_or(&self.hub);
        let mut answer = self.dialer.handshake(url, pin, Some(&credentials), hello).await;
        let other = [self.enrolment.announced.as_ref(), Some(&self.enrolment.hub)]
            .into_iter()
            .flatten()
            .find(|other| *other != url);
        if let Some(other) = other.filter(|_| self.dialer.url_override.is_none()) {
            answer = match answer {
                Err(first) if !first.is_from_hub() => {
                    url = other;
                    match self.dialer.handshake(other, pin, Some(&credentials), hello).await {
                        Err(second) if !second.is_from_hub() => {
                            return Err(HubError::BothAddresses(first.into(), second.into()));
                        }
                        answered => answered,
                    }
                }
                answered => answered,
            };
        }
        self.hub = url.clone();
        answer
    }

    /// Gets a certificate for a new key, on a connection of its own, so the link is untouched.
    pub(crate) async fn renew(&mut self) -> Result<(), HubError> {
        let key = Key::generate().map_err(Failure::from)?;
        let mut hello = Hello::Renew { csr: key.request().map_err(Failure::from)? };
        let (HelloReply::Issued { certificate, ca, first_ca, renew_after, .. }, ..) =
            self.handshake(&mut hello).await?
        else {
            return Err(HubError::UnexpectedReply);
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

    /// Runs while a link lasts. It stores the hub's addresses, and renews the certificate whenever that is due.
    pub(crate) async fn keep_renewed(&mut self, announced: HubUrl) -> Infallible {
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
        let mut retry = LoggedBackoff::default();
        loop {
            match Duration::try_from(self.enrolment.renew_at.duration_since(Timestamp::now())) {
                Ok(left) => tokio::time::sleep(left.min(CLOCK_CHECK_INTERVAL)).await,
                Err(_) => match self.renew().await {
                    Ok(()) => retry = LoggedBackoff::default(),
                    Err(error) if error.needs_enrolment() && self.reload_if_renewed().await => {}
                    Err(error) => {
                        retry.after(&format!("cannot renew the certificate: {error}")).await
                    }
                },
            }
        }
    }

    /// Loads a certificate that another pod has put in the same Secret. Returns whether there was one.
    pub(crate) async fn reload_if_renewed(&mut self) -> bool {
        let stored = self.store.load().await.ok().and_then(|stored| stored.enrolment);
        let newer = stored.filter(|stored| stored.certificate != self.enrolment.certificate);
        newer.map(|newer| self.enrolment = newer).is_some()
    }
}

async fn enrol(
    store: &IdentityStore,
    dialer: &HubDialer,
    token: &JoinToken,
    identities: &[ClusterIdentity],
) -> Result<Enrolment, HubError> {
    let stored =
        store.reserve_key(Key::generate().map_err(Failure::from)?.expose_pem(), token.id).await?;
    if let Some(done) = stored.enrolment.filter(|done| done.join_token == token.id) {
        return Ok(done);
    }
    let key = Key::from_pem(&stored.pending_key.unwrap_or_default())
        .map_err(|problem| store.unusable(problem))?;

    let hub = dialer.url_override.as_ref().unwrap_or(&token.hub);
    let mut hello = Hello::Enrol {
        token: token.clone(),
        csr: key.request().map_err(Failure::from)?,
        identities: identities.to_vec(),
    };
    let mut retry = LoggedBackoff::default();
    let reply = loop {
        match dialer.handshake(hub, token.pin, None, &mut hello).await {
            Ok((reply, ..)) => break reply,
            Err(error) if error.needs_enrolment() || error.is_misconfiguration() => {
                return Err(error);
            }
            Err(error) => retry.after(&error).await,
        }
    };
    let HelloReply::Issued { cluster, certificate, ca, first_ca, renew_after } = reply else {
        return Err(HubError::UnexpectedReply);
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
        is_bootstrapped: false,
    };
    store.save(&StoredIdentity::new(Some(enrolment.clone()))).await?;
    tracing::info!("enrolled as cluster \"{}\"; the identity is in {store}", enrolment.cluster);
    Ok(enrolment)
}
