//! One order at a CA.

use std::pin::Pin;
use std::time::Duration;

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use instant_acme::{
    Account, BodyWrapper, BytesResponse, Error, HttpClient, Identifier, Key, NewOrder, OrderStatus,
    RetryPolicy,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use towline_api::WebUrl;
use towline_proxy::Host;
use towline_runtime::web::WebClient;

use super::AcmeOptions;
use super::challenges::{Challenges, OrderError};
use crate::order::Order;

const POLLING: RetryPolicy = RetryPolicy::new()
    .initial_delay(Duration::from_millis(250))
    .backoff(1.5)
    .timeout(Duration::from_secs(80));

/// Returns the JWK thumbprint (RFC 7638) of a P-256 key in PEM.
pub(crate) fn thumbprint(key: &str) -> Option<String> {
    let der = PrivatePkcs8KeyDer::from_pem_slice(key.as_bytes()).ok()?;
    let pair =
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der.secret_pkcs8_der()).ok()?;
    let (x, y) = pair.public_key().as_ref().get(1..)?.split_at_checked(32)?;
    let members = format!(
        r#"{{"crv":"P-256","kty":"EC","x":"{}","y":"{}"}}"#,
        BASE64.encode(x),
        BASE64.encode(y)
    );
    Some(BASE64.encode(towline_pki::digest(members.as_bytes()).0))
}

struct Http(WebClient);

impl HttpClient for Http {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let web = self.0.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map(|all| all.to_bytes()).unwrap_or_default();
            let url: WebUrl =
                head.uri.to_string().parse().map_err(|error| Error::Other(Box::new(error)))?;
            let response = web.fetch(&url, Request::from_parts(head, body)).await;
            let response = response
                .map_err(|cause| Error::Other(format!("{}: {cause}", url.host()).into()))?;
            Ok(response.map(Full::new).into())
        })
    }
}

/// A new certificate chain and its key, as PEM.
pub(super) struct Issued {
    pub(super) chain: String,
    pub(super) key: String,
}

pub(super) async fn issue(
    options: &AcmeOptions,
    directory: &WebUrl,
    key: &str,
    wanted: &Order,
    challenges: &mut Challenges<'_>,
) -> Result<Issued, OrderError> {
    let der = PrivatePkcs8KeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| Error::Str("the account's key is damaged"))?;
    let key = (Key::from_pkcs8_der(der.clone_key())?, PrivateKeyDer::Pkcs8(der));
    let builder = Account::builder_with_http(Box::new(Http(WebClient::trusting(&options.ca))));
    let (account, _) = builder.create_from_key(key, directory.to_string()).await?;
    if let Some(email) = options.email.as_ref().or(wanted.acme.email.as_ref()) {
        account.update_contacts(&[&format!("mailto:{email}")]).await?;
    }
    // Let's Encrypt refuses a name that a wildcard of the same order covers.
    let is_needed =
        |host: &&Host| !wanted.hosts.iter().any(|other| other != *host && other.covers(host));
    let names = wanted.hosts.iter().filter(is_needed).map(|host| Identifier::Dns(host.to_string()));
    let mut order = account.new_order(&NewOrder::new(&Vec::from_iter(names))).await?;
    challenges.answer(&mut order).await?;
    let polled = order.poll_ready(&POLLING).await;
    if !matches!(polled, Ok(OrderStatus::Ready)) {
        // A challenge's error is more specific than the order's.
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            let problem = authorization
                .refresh()
                .await?
                .challenges
                .iter()
                .find_map(|challenge| challenge.error.clone());
            problem.map_or(Ok(()), |problem| Err(Error::from(problem)))?;
        }
        return Err(polled
            .err()
            .unwrap_or(Error::Str("the CA has declared the order invalid"))
            .into());
    }
    let key = order.finalize().await?;
    Ok(Issued { chain: order.poll_certificate(&POLLING).await?, key })
}
