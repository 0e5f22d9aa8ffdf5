//! Why a request to an API server failed.

use std::process::ExitStatus;
use std::time::Duration;

use http::StatusCode;
use kube_client::config::KubeconfigError;
use towline_api::{Status, WebUrl, printable};
use towline_runtime::web::WebError;
use towline_runtime::{DialError, Failure, ProxyError, causes, files, yaml};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a request to an API server failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The client's configuration is missing or unusable.
    #[error("{0}")]
    Config(Box<ConfigError>),
    /// The client has no credentials to send.
    #[error("cannot get credentials for the API server: {0}")]
    Credentials(Box<CredentialsError>),
    /// Credentials that have worked could not be renewed. Nothing was sent.
    #[error("cannot renew the credentials for the API server: {0}")]
    Renewal(Box<CredentialsError>),
    /// The API server refused the credentials of the source that is named.
    #[error("the API server does not accept the credentials from {0}")]
    Rejected(String),
    /// No connection was made, so nothing was sent.
    #[error("cannot reach the API server at {server}: {source}")]
    Unreachable {
        /// The server's origin.
        server: String,
        /// The cause of the failure.
        source: DialError,
    },
    /// The connection failed, and the request may have arrived.
    #[error("the connection to the API server broke, so the request's outcome is unknown: {0}")]
    Broken(ConnectionError),
    /// The answer does not have the form of the type that it was read as.
    #[error("cannot read the API server's {kind}{}", .cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default())]
    Undecodable {
        /// The kind that was read.
        kind: String,
        /// The decoding error. It is `None` for a Secret, because it may quote a value.
        cause: Option<serde_json::Error>,
    },
    /// The API server answered with a status of failure.
    #[error(transparent)]
    Refused(#[from] Status),
}

/// Why a client cannot be configured.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    /// No kubeconfig was found, and the process does not run in a pod.
    #[error("found no kubeconfig in KUBECONFIG or ~/.kube/config; name one with --kubeconfig")]
    NotFound,
    /// A kubeconfig that towline built is not valid.
    #[error("cannot make a kubeconfig")]
    NotBuilt,
    /// The kubeconfig or the service account that `origin` names has a problem.
    #[error("cannot use {origin}: {problem}")]
    Unusable {
        /// A phrase that names the source, such as "the kubeconfig PATH".
        origin: String,
        /// What is wrong with the source.
        problem: ConfigProblem,
    },
}

/// What is wrong in a kubeconfig, or with a pod's service account.
#[derive(Debug, thiserror::Error)]
pub enum ConfigProblem {
    /// The kubeconfig cannot be read or parsed, or lacks the chosen context or its cluster.
    #[error("{}", describe(.0))]
    Kubeconfig(Redacted<KubeconfigError>),
    /// The Kubernetes library reported another problem, such as with the TLS settings.
    #[error("{}", causes(&*.0.0))]
    Library(Redacted<BoxError>),
    /// The kubeconfig has no contexts.
    #[error("it has no contexts, so it is empty or not a kubeconfig")]
    NoContexts,
    /// The context names this user, which the kubeconfig does not define.
    #[error("it has no user {0:?}")]
    NoSuchUser(String),
    /// The server's URL has no host, or its scheme is not `https` or `http`.
    #[error("its server must be a URL that starts with https://")]
    ServerScheme,
    /// The server's host is not valid in a `Host` header.
    #[error("{0}")]
    ServerHost(http::header::InvalidHeaderValue),
    /// After a reload, the source names another server than this one, for which the client was made.
    #[error("it now names another server than {0}")]
    ServerChanged(String),
    /// The URL in `proxy-url` or `HTTPS_PROXY` is not valid.
    #[error("{0}")]
    Proxy(ProxyError),
    /// The user has `as` set, but the client does its own impersonation.
    #[error("its user has `as` set, and a request can impersonate only once")]
    ImpersonatesTwice,
    /// The user's impersonation settings are not valid as headers.
    #[error("in its `as`: {0}")]
    Impersonation(http::Error),
    /// Inline certificate or key data cannot be decoded.
    #[error("its {field}-data is not PEM in base64")]
    NotPem {
        /// The field's name, without `-data`.
        field: &'static str,
    },
    /// The file of the client certificate or key cannot be read.
    #[error("{0}")]
    File(files::Error),
    /// The client certificate or key is not valid.
    #[error("in its client certificate or key: {0}")]
    ClientCertificate(towline_pki::Error),
    /// The user has a client certificate without a key, or a key without a certificate.
    #[error("its user needs both a client certificate and a client key")]
    HalfKeyPair,
}

/// A library's error that may quote a kubeconfig, and so is left out of `Debug` output.
pub struct Redacted<E>(pub(crate) E);

impl<E> std::fmt::Debug for Redacted<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

/// Why a credential plugin, a token file or an OIDC provider gave no credentials.
#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    /// The credential plugin exited with this status.
    #[error("the credential plugin failed ({0})")]
    PluginFailed(ExitStatus),
    /// The credential plugin's output is not an ExecCredential.
    #[error("the credential plugin printed no valid ExecCredential")]
    PluginOutput,
    /// The Kubernetes library reported another problem, such as an unreadable token file.
    #[error("{}", .0.0)]
    Library(Redacted<BoxError>),
    /// The OIDC issuer or its token endpoint is not an HTTPS URL.
    #[error("idp-issuer-url and its token_endpoint must be https:// URLs")]
    IssuerScheme,
    /// The OIDC provider's inline CA is not valid.
    #[error("idp-certificate-authority-data: {0}")]
    IssuerCa(towline_pki::Error),
    /// The file of the OIDC provider's CA cannot be used.
    #[error("{0}")]
    IssuerCaFile(files::Error),
    /// The OIDC provider gave no response.
    #[error("{}: {cause}", printable(.url.as_str(), 200))]
    IssuerUnreachable {
        /// The URL that was requested.
        url: Box<WebUrl>,
        /// The cause of the failure.
        cause: WebError,
    },
    /// The OIDC provider refused a request.
    #[error("{}: it answered {status} {}", printable(.url.as_str(), 200), printable(.code, 80))]
    IssuerRefused {
        /// The URL that was requested.
        url: Box<WebUrl>,
        /// The response's status.
        status: StatusCode,
        /// The OAuth error code, which is empty if the response has none.
        code: String,
    },
}

/// How a connection failed after it was made.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The HTTP exchange failed.
    #[error("{}", causes(.0))]
    Http(std::io::Error),
    /// The response's body was cut short, or is too large.
    #[error("{0}")]
    Body(BoxError),
    /// The exchange did not end within this time.
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    /// The server sent nothing for this long.
    #[error("nothing was heard for {0:?}")]
    Silent(Duration),
}

impl Error {
    /// Returns whether the same request could succeed later with nothing changed on this side.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { source, .. } => !matches!(source, DialError::Untrusted(_)),
            Self::Broken(_) | Self::Renewal(_) => true,
            Self::Refused(status) => is_transient_status(status.code),
            Self::Config(_)
            | Self::Credentials(_)
            | Self::Rejected(_)
            | Self::Undecodable { .. } => false,
        }
    }

    /// Returns whether the API server answered with this status code.
    pub fn is_status(&self, code: StatusCode) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }

    /// Makes a credentials error transient: a plugin or a provider that has given credentials once
    /// is likely to do so again.
    pub(crate) fn in_renewal(self) -> Self {
        match self {
            Self::Credentials(cause) => Self::Renewal(cause),
            other => other,
        }
    }

    pub(crate) fn broken(cause: std::io::Error) -> Self {
        Self::Broken(ConnectionError::Http(cause))
    }

    pub(crate) fn undecodable(kind: &str, cause: serde_json::Error) -> Self {
        // The cause may quote a value, which for a Secret must not reach a log.
        Self::Undecodable { kind: kind.to_owned(), cause: (kind != "Secret").then_some(cause) }
    }

    pub(crate) fn not_an_api_server(server: &str) -> Self {
        let message = format!(
            "{server} does not answer as an API server does; check the kubeconfig's server"
        );
        Status::new(StatusCode::NOT_FOUND, message).into()
    }

    pub(crate) fn is_denial(&self) -> bool {
        matches!(self, Self::Rejected(_))
            || self.is_status(StatusCode::UNAUTHORIZED)
            || self.is_status(StatusCode::FORBIDDEN)
    }

    pub(crate) fn into_status(self) -> Status {
        match self {
            Self::Refused(status) => status,
            other if other.is_transient() => Status::bad_gateway(other),
            other => Status::new(StatusCode::UNAUTHORIZED, other),
        }
    }
}

/// Returns whether a request that got this status could succeed later.
pub(crate) fn is_transient_status(code: StatusCode) -> bool {
    code.is_server_error() || code == StatusCode::TOO_MANY_REQUESTS
}

impl ConfigProblem {
    pub(crate) fn library(error: impl Into<BoxError>) -> Self {
        Self::Library(Redacted(error.into()))
    }
}

fn describe(Redacted(error): &Redacted<KubeconfigError>) -> String {
    match error {
        // The parser's full message quotes the lines around the fault, which may hold a key.
        KubeconfigError::Parse(error) => {
            yaml::without_secrets(&error.without_snippet().to_string())
        }
        KubeconfigError::ReadConfig(error, _) => error.to_string(),
        KubeconfigError::CurrentContextNotSet => {
            "it has no current context; choose one with --context".to_owned()
        }
        KubeconfigError::LoadContext(name) => format!("it has no context {name:?}"),
        KubeconfigError::LoadClusterOfContext(name) => format!("it has no cluster {name:?}"),
        other => causes(other),
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Config(Box::new(error))
    }
}

impl From<CredentialsError> for Error {
    fn from(error: CredentialsError) -> Self {
        Self::Credentials(Box::new(error))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if matches!(error, Error::Config(_)) || error.is_status(StatusCode::BAD_REQUEST) {
            Self::input(error)
        } else {
            Self::access(error)
        }
    }
}
