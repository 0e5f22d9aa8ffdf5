//! A [`ConfigSource`] after it has been loaded: the server, how to dial it, and the credentials.

use std::pin::Pin;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::header::{self, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, Request, Response, Uri};
use kube_client::client::middleware::AuthLayer;
use kube_client::client::{AuthError, ConfigExt};
use kube_client::config::AuthInfo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;
use tower::{Layer, ServiceExt};
use towline_api::request::is_dot_segment;
use towline_api::{Digest, HubToken, Status};
use towline_pki::{Certificate, Credentials};
use towline_runtime::{Dialer, Io, Loopback, files};

use super::pool::Pool;
use super::source::ConfigSource;
use crate::error::{ConfigProblem, CredentialsError, Error, Redacted};

/// The source of the identity that a request impersonates. A request can impersonate only once, so there is
/// only one source.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Impersonation {
    ByRequest,
    ByKubeconfig,
    Always(HeaderMap),
}

pub(crate) struct LoadedConfig {
    /// The server's origin, as `https://HOST:PORT`.
    pub(crate) origin: String,
    /// The path of the server's URL, which some gateways have, with no trailing slash.
    prefix: String,
    /// The digest of the CAs that vouch for the server or, if those are the system's, of the server's URL.
    pub(crate) server_digest: Digest,
    host: HeaderValue,
    pub(crate) namespace: String,
    dialer: Dialer,
    tls: Option<Arc<rustls::ClientConfig>>,
    tls_name: Option<String>,
    /// The layer that rereads a token file as it rotates, and reruns a credential plugin as its token
    /// expires.
    auth: Option<AuthLayer>,
    impersonation_headers: HeaderMap,
    pub(crate) pool: Arc<Pool>,
}

impl LoadedConfig {
    pub(crate) async fn load(
        source: &ConfigSource,
        impersonation: &Impersonation,
    ) -> Result<Self, Error> {
        towline_pki::install_default_provider();
        let (mut config, proxy) = source.load().await?;
        if config.auth_info.impersonate.is_some() && *impersonation != Impersonation::ByKubeconfig {
            return Err(source.unusable(ConfigProblem::ImpersonatesTwice));
        }
        let credentials =
            take_certificate(&mut config.auth_info).map_err(|problem| source.unusable(problem))?;
        let url = &config.cluster_url;
        let (Some(scheme @ ("http" | "https")), Some(name)) = (url.scheme_str(), url.host()) else {
            return Err(source.unusable(ConfigProblem::ServerScheme));
        };
        let authority = url.port().map_or_else(|| name.to_owned(), |port| format!("{name}:{port}"));
        let host = name.trim_matches(['[', ']']);
        let secure = scheme == "https";
        let port = url.port_u16().unwrap_or(if secure { 443 } else { 80 });
        let dialer = match (source, proxy) {
            (_, Some(proxy)) => Dialer::through(host, port, "proxy-url", &proxy),
            (ConfigSource::Kubeconfig { .. }, None) if secure => {
                Dialer::from_env(host, port, Loopback::Direct)
            }
            // A pod's HTTPS_PROXY is for outbound traffic, and never for the pod's own cluster.
            _ => Ok(Dialer::direct(host, port)),
        };
        let explain = |error| match error {
            kube_client::Error::Auth(error) => credentials_error(error),
            other => source.unusable(ConfigProblem::library(other)),
        };
        Ok(Self {
            origin: format!("{scheme}://{authority}"),
            prefix: url.path().trim_end_matches('/').to_owned(),
            server_digest: towline_pki::digest(
                &config
                    .root_cert
                    .as_ref()
                    .map_or_else(|| url.to_string().into_bytes(), |all| all.concat()),
            ),
            host: authority
                .parse()
                .map_err(|error| source.unusable(ConfigProblem::ServerHost(error)))?,
            namespace: config.default_namespace.clone(),
            dialer: dialer.map_err(|error| source.unusable(ConfigProblem::Proxy(error)))?,
            auth: config.auth_layer().map_err(explain)?,
            tls: secure.then(|| config.rustls_client_config()).transpose().map_err(explain)?.map(
                |mut tls| {
                    // A credential plugin's certificate takes precedence.
                    if let Some(own) =
                        credentials.filter(|_| !tls.client_auth_cert_resolver.has_certs())
                    {
                        let own: Arc<CertifiedKey> = own.into();
                        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(own));
                    }
                    Arc::new(tls)
                },
            ),
            tls_name: config.tls_server_name.clone(),
            impersonation_headers: match impersonation {
                Impersonation::Always(headers) => headers.clone(),
                _ => impersonation_headers(&config.auth_info)
                    .map_err(|error| source.unusable(ConfigProblem::Impersonation(error)))?,
            },
            pool: Pool::new(),
        })
    }

    pub(crate) fn has_same_server(&self, other: &Self) -> bool {
        self.origin == other.origin && self.prefix == other.prefix
    }

    pub(crate) async fn dial(&self) -> Result<Box<dyn Io>, Error> {
        let io = match &self.tls {
            Some(tls) => self
                .dialer
                .tls(tls.clone(), self.tls_name.as_deref())
                .await
                .map(|io| Box::new(io) as _),
            None => self.dialer.plain().await,
        };
        io.map_err(|source| Error::Unreachable { server: self.origin.clone(), source })
    }

    /// Returns the DNS names in the server's certificate. The list is empty for a server without TLS.
    pub(crate) async fn certificate_names(&self) -> Result<Vec<String>, Error> {
        let Some(tls) = &self.tls else { return Ok(Vec::new()) };
        // A resumed TLS session shows the certificate with which the session began.
        let io = self.dialer.tls(tls.clone(), self.tls_name.as_deref()).await;
        let io = io.map_err(|source| Error::Unreachable { server: self.origin.clone(), source })?;
        let shown = io
            .get_ref()
            .1
            .peer_certificates()
            .and_then(|chain| Certificate::from_der(chain.first()?).ok());
        Ok(shown.map(|shown| shown.dns_names()).unwrap_or_default())
    }

    /// Points `request` at this server, whatever host it named, and adds the credentials.
    pub(crate) async fn prepare(&self, request: &mut Parts) -> Result<(), Error> {
        request.uri = under_prefix(&self.prefix, &request.uri)?;
        request.headers.insert(header::HOST, self.host.clone());
        if !self.impersonation_headers.is_empty() {
            request.headers.extend(self.impersonation_headers.clone());
        }
        if let Some(auth) = &self.auth {
            request.headers.extend(credential_headers(auth).await.map_err(Error::in_renewal)?);
        }
        Ok(())
    }

    /// Undoes [`Self::prepare`], so that another configuration can send the request. `uri` is the original.
    pub(crate) fn withdraw(&self, request: &mut Parts, uri: Uri) {
        request.uri = uri;
        for name in self.impersonation_headers.keys().chain([&header::AUTHORIZATION]) {
            request.headers.remove(name);
        }
    }

    pub(crate) async fn has_hub_token(&self) -> Result<bool, Error> {
        let Some(auth) = &self.auth else { return Ok(false) };
        let headers = credential_headers(auth).await?;
        let token = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.rsplit([' ', ':']).next());
        Ok(token.is_some_and(|token| token.parse::<HubToken>().is_ok()))
    }

    /// Rewrites a redirect to this server as a path without the origin and the prefix, as the paths of
    /// requests are.
    pub(crate) fn relative_location(&self, location: &HeaderValue) -> Option<HeaderValue> {
        let location = location.to_str().ok()?;
        let path =
            location.strip_prefix(&self.origin).unwrap_or(location).strip_prefix(&self.prefix)?;
        path.parse().ok().filter(|_| path.starts_with('/'))
    }
}

/// Takes the client certificate and key out of `user` and parses them here, because the kubeconfig library
/// refuses X.509 version 1.
fn take_certificate(user: &mut AuthInfo) -> Result<Option<Credentials>, ConfigProblem> {
    let read = |data: Option<&str>, file: Option<String>, field: &'static str| match (data, file) {
        (Some(data), _) => {
            let bytes = BASE64.decode(data.split_whitespace().collect::<String>());
            let text = bytes.ok().and_then(|bytes| files::decode(&bytes));
            text.map(Some).ok_or(ConfigProblem::NotPem { field })
        }
        (None, Some(file)) => {
            files::read_text(file.as_ref()).map(Some).map_err(ConfigProblem::File)
        }
        (None, None) => Ok(None),
    };
    let certificate = read(
        user.client_certificate_data.take().as_deref(),
        user.client_certificate.take(),
        "client-certificate",
    )?;
    let key = user.client_key_data.take();
    let key =
        read(key.as_ref().map(ExposeSecret::expose_secret), user.client_key.take(), "client-key")?;
    match (certificate, key) {
        (None, None) => Ok(None),
        (Some(certificate), Some(key)) => Certificate::all_from_pem(&certificate)
            .and_then(|chain| Credentials::new(&chain, &key))
            .map(Some)
            .map_err(ConfigProblem::ClientCertificate),
        _ => Err(ConfigProblem::HalfKeyPair),
    }
}

fn impersonation_headers(user: &AuthInfo) -> Result<HeaderMap, http::Error> {
    let Some(name) = &user.impersonate else { return Ok(HeaderMap::new()) };
    let groups = user.impersonate_groups.iter().flatten().map(|group| ("impersonate-group", group));
    let uid = user.impersonate_uid.iter().map(|uid| ("impersonate-uid", uid));
    let mut headers = HeaderMap::new();
    for (header, value) in [("impersonate-user", name)].into_iter().chain(groups).chain(uid) {
        headers.append(header, value.parse()?);
    }
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        let header: HeaderName =
            format!("impersonate-extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC)).parse()?;
        for value in values {
            headers.append(&header, value.parse()?);
        }
    }
    Ok(headers)
}

fn under_prefix(prefix: &str, uri: &Uri) -> Result<Uri, Status> {
    let path = uri.path_and_query().filter(|path| path.as_str().starts_with('/'));
    let path = path.ok_or_else(|| Status::bad_request("the request's path must start with /"))?;
    if prefix.is_empty() {
        return Ok(path.clone().into());
    }
    // Other clusters may be served beside the prefix, and accept the same credentials.
    if path.path().split('/').any(is_dot_segment) {
        return Err(Status::bad_request("the request's path may not hold . or .."));
    }
    PathAndQuery::try_from(format!("{prefix}{path}")).map(Uri::from).map_err(Status::bad_request)
}

/// Returns the headers that `auth` adds to a request. The layer must wrap a service, so it gets a service
/// that echoes the headers.
fn credential_headers(
    auth: &AuthLayer,
) -> Pin<Box<dyn Future<Output = Result<HeaderMap, Error>> + Send>> {
    let echo = tower::service_fn(|signed: Request<String>| {
        std::future::ready(Ok::<_, tower::BoxError>(Response::new(signed.into_parts().0.headers)))
    });
    let signing =
        auth.layer(echo).map_response(Response::into_body).map_err(|error: tower::BoxError| {
            match error.downcast() {
                Ok(error) => credentials_error(*error),
                Err(other) => CredentialsError::Library(Redacted(other)).into(),
            }
        });
    Box::pin(signing.oneshot(Request::default()))
}

fn credentials_error(error: AuthError) -> Error {
    Error::from(match error {
        // The library's own message would quote the plugin's environment and output.
        AuthError::AuthExecRun { out, .. } => CredentialsError::PluginFailed(out.status),
        AuthError::AuthExecParse(_) => CredentialsError::PluginOutput,
        other => CredentialsError::Library(Redacted(other.into())),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_cannot_name_another_host_or_leave_the_prefix() {
        let sent = |prefix, uri: &str| {
            under_prefix(prefix, &uri.parse().unwrap()).map(|uri| uri.to_string()).ok()
        };
        assert_eq!(
            sent("", "https://elsewhere/a/../%2f?b=%20+").as_deref(),
            Some("/a/../%2f?b=%20+")
        );
        assert_eq!(sent("/k8s/c1", "/api?x=..").as_deref(), Some("/k8s/c1/api?x=.."));
        assert_eq!(sent("/k8s/c1", "/%2e%2e/c2/api"), None);
        assert_eq!(sent("", "elsewhere:443"), None);
    }
}
