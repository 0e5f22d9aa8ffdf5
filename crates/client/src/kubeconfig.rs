//! Making a kubeconfig, with the CA that clients will really see at the hub's URL.

use towline_api::v1::{IssuedToken, NewToken};
use towline_api::{ClusterName, Group, Kubeconfig, Period};
use towline_pki::{Certificate, Trust};
use towline_runtime::Failure;

use crate::{Client, Error};

pub struct IssuedKubeconfig {
    pub kubeconfig: Kubeconfig,
    pub token: IssuedToken,
    /// Why the kubeconfig's CA may be wrong, now or later.
    pub doubt: Option<String>,
}

impl Client {
    /// Embeds a new token for `clusters`. With none named, it is for every cluster.
    pub async fn kubeconfig(
        &self,
        mut clusters: Vec<ClusterName>,
        groups: Vec<Group>,
        ttl: Option<Period>,
    ) -> Result<IssuedKubeconfig, Error> {
        let mut seen = std::collections::HashSet::new();
        clusters.retain(|name| seen.insert(name.clone()));
        let scope = Some(clusters.clone()).filter(|named| !named.is_empty());
        if scope.is_none() {
            clusters = self.clusters().await?.into_iter().map(|cluster| cluster.name).collect();
        }
        if clusters.is_empty() {
            return Err(Failure::failed(
                "the hub has no clusters yet; add one with: towline cluster add NAME",
            )
            .into());
        }
        let (ca, doubt) = self.public_ca().await?;
        let token = self.issue_token(&NewToken { groups, clusters: scope, ttl }).await?;
        let ca = ca.as_deref().map(Certificate::bundle);
        Ok(IssuedKubeconfig {
            kubeconfig: Kubeconfig::through_hub(
                &self.settings.url,
                ca.as_deref(),
                &token.token,
                &clusters,
            ),
            token,
            doubt,
        })
    }

    /// Connects to the URL under each known CA in turn. None stands for the system's roots.
    async fn public_ca(&self) -> Result<(Option<Vec<Certificate>>, Option<String>), Error> {
        let hub = self.hub().await?;
        let parse = |pem: Option<&str>| {
            pem.and_then(|pem| Certificate::all_from_pem(pem).ok()).unwrap_or_default()
        };
        let (own, outer, chain_end) = (
            parse(Some(&hub.ca)),
            parse(hub.outer_ca.as_deref()),
            parse(hub.given_chain_end.as_deref()),
        );
        // A certificate that will be replaced is the last resort, after all that name a CA.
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
                    let doubt = "the kubeconfig trusts the last certificate in the hub's --tls-cert, and stops working when \
                                 that is replaced; name its CA with the hub's --outer-ca";
                    return Ok((
                        candidate.cloned(),
                        (short_lived && candidate == Some(&chain_end)).then(|| doubt.to_owned()),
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
        // Under all of them together, the error is about the certificate and not about one CA.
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
