//! Finds the CA that clients will really see at the hub's URL.

use towline_pki::{Certificate, Trust};

use crate::{Client, Error};

impl Client {
    /// Finds the CA for a kubeconfig, by connecting to the hub's URL with each known CA in turn.
    ///
    /// Returns the CA's certificates, or `None` for the system's roots. The second value is a warning, if the
    /// CA could not be checked or will stop working.
    pub async fn public_ca(&self) -> Result<(Option<Vec<Certificate>>, Option<String>), Error> {
        let hub = self.hub().await?;
        let parse = |pem: Option<&str>| {
            pem.and_then(|pem| Certificate::all_from_pem(pem).ok()).unwrap_or_default()
        };
        let own = parse(Some(&hub.ca));
        let outer = parse(hub.outer_ca.as_deref());
        let chain_end = parse(hub.given_chain_end.as_deref());
        // The end of the hub's chain may be a certificate that will be replaced, so it is tried after the
        // CAs.
        let short_lived = chain_end.iter().any(|last| !last.is_self_issued());
        let candidates = [
            Some(&own),
            Some(&outer),
            Some(&self.settings.given_ca),
            None,
            Some(&chain_end),
            Some(&self.settings.outer_ca),
        ];

        let mut refusal = None;
        for candidate in
            candidates.into_iter().filter(|candidate| candidate.is_none_or(|all| !all.is_empty()))
        {
            let trust = candidate.map_or_else(
                || Trust::default().with_system_roots(),
                |all| Trust::default().with(all),
            );
            match self.connect_at_url(trust).await {
                Ok(_) => {
                    let warning = "the kubeconfig trusts the last certificate in the hub's --tls-cert, and stops working when \
                                 that is replaced; name its CA with the hub's --outer-ca";
                    return Ok((
                        candidate.cloned(),
                        (short_lived && candidate == Some(&chain_end)).then(|| warning.to_owned()),
                    ));
                }
                Err(error @ Error::Untrusted { .. }) => refusal = Some(error),
                Err(error @ Error::Unreachable { .. }) => {
                    let declared = [
                        &self.settings.given_ca,
                        &outer,
                        if chain_end.is_empty() { &own } else { &chain_end },
                    ];
                    let ca = declared
                        .into_iter()
                        .find(|all| !all.is_empty())
                        .filter(|all| !(short_lived && *all == &chain_end));
                    return Ok((
                        ca.cloned(),
                        Some(format!("the kubeconfig's CA could not be checked: {error}")),
                    ));
                }
                Err(error) => return Err(error),
            }
        }
        // Connect once more with all CAs together, so that the error is about the certificate and not about
        // one CA.
        let all = Trust::default()
            .with(&[own, outer, chain_end, self.settings.given_ca.clone()].concat())
            .with_system_roots();
        Err(self
            .connect_at_url(all)
            .await
            .err()
            .or(refusal)
            .expect("the system's roots are always tried"))
    }
}
