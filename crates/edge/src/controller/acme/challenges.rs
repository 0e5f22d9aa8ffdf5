//! Answers the challenges of one order, each over HTTP or by DNS.

use instant_acme::{AuthorizationStatus, ChallengeType, Error};

use super::dns::{Change, DnsError, DnsOptions, TxtRecord};
use crate::dns_zones::is_granted;
use crate::order::Order;

/// Why an order has failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum OrderError {
    #[error("{}", towline_runtime::causes(.0))]
    Acme(#[from] Error),
    #[error(transparent)]
    Dns(#[from] DnsError),
}

/// The challenges of one order, with the records that have been published for them.
pub(super) struct Challenges<'a> {
    dns: Option<&'a DnsOptions>,
    namespace: &'a str,
    wanted: &'a Order,
    published: Vec<TxtRecord>,
}

impl<'a> Challenges<'a> {
    pub(super) fn new(dns: Option<&'a DnsOptions>, namespace: &'a str, wanted: &'a Order) -> Self {
        Self { dns, namespace, wanted, published: Vec::new() }
    }

    /// Returns the provider, if `host` is validated by DNS. The host is the CA's, so its grant is checked.
    fn provider_for(&self, host: &str) -> Option<&'a DnsOptions> {
        let wants_dns = self.wanted.acme.uses_dns || host.starts_with('*');
        self.dns.filter(|dns| wants_dns && is_granted(&dns.zones, self.namespace, host))
    }

    async fn publish(&mut self, order: &mut instant_acme::Order) -> Result<(), OrderError> {
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            let host = authorization.identifier().to_string();
            let is_pending = authorization.status == AuthorizationStatus::Pending;
            let Some(dns) = self.provider_for(&host).filter(|_| is_pending) else { continue };
            let challenge = authorization.challenge(ChallengeType::Dns01);
            let challenge = challenge.ok_or(Error::Str("the CA offers no DNS challenge"))?;
            // A request that fails may still have had its effect, so the record is noted first.
            let record = self
                .published
                .push_mut(TxtRecord::new(&host, challenge.key_authorization().dns_value()));
            dns.change(Change::Add, record).await?;
        }
        Ok(())
    }

    /// Makes every challenge ready, and tells the CA so.
    pub(super) async fn answer(
        &mut self,
        order: &mut instant_acme::Order,
    ) -> Result<(), OrderError> {
        self.publish(order).await?;
        if let Some(dns) = self.dns.filter(|_| !self.published.is_empty()) {
            tokio::time::sleep(dns.wait.duration()).await;
        }
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending {
                let kind = match self.provider_for(&authorization.identifier().to_string()) {
                    Some(_) => ChallengeType::Dns01,
                    None => ChallengeType::Http01,
                };
                let challenge = authorization.challenge(kind);
                challenge.ok_or(Error::Str("the CA offers no HTTP challenge"))?.set_ready().await?;
            }
        }
        Ok(())
    }

    /// Removes the records that have been published, all at once so that it takes little time.
    pub(super) async fn clean_up(self) {
        let Some(dns) = self.dns else { return };
        let removals = self.published.iter().map(|record| dns.change(Change::Remove, record));
        for error in
            futures_util::future::join_all(removals).await.into_iter().filter_map(Result::err)
        {
            tracing::warn!("a challenge's record may be left over: {error}");
        }
    }
}
