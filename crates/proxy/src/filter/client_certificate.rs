//! Requires a client certificate from one of a route's CAs.
//!
//! The handshake accepts any certificate, and each route checks it against its own CAs. So a client gains
//! nothing by naming one host in the handshake and another in its request.

use std::sync::Arc;

use http::{HeaderValue, StatusCode, header};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use towline_pki::{CertificateIdentity, ClientCas, InvalidClientCertificate};
use towline_waf::{Budget, Pcre};

use super::{Exchange, Filter, LocalReply, Step};

/// What a route asks of its clients.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientVerification {
    /// A client must show a valid certificate.
    Required,
    /// A client may show no certificate, and must not show an invalid one.
    Optional,
    /// A client may show any certificate, and the backend is told whether it is valid.
    Reported,
}

/// Answers 400 to a client without a valid certificate, and 403 to one with another subject.
pub struct ClientCertificate {
    /// The CAs. With `None`, no certificate is valid.
    pub cas: Option<Arc<ClientCas>>,
    /// What is asked of clients.
    pub verification: ClientVerification,
    /// How many intermediate certificates a chain may have.
    pub depth: usize,
    /// The pattern that the certificate's subject must match.
    pub subject: Option<Arc<Pcre>>,
    /// Where a client is redirected to in place of the 400.
    pub error_page: Option<HeaderValue>,
    /// Whether requests over plain HTTP pass, as those of an ACME server must.
    pub allows_plain_http: bool,
}

/// A client's certificate, as one route has judged it.
pub(crate) struct PeerCertificate {
    pub(crate) identity: CertificateIdentity,
    pub(crate) verdict: Result<(), InvalidClientCertificate>,
}

struct Judged {
    cas: Arc<ClientCas>,
    depth: usize,
    certificate: Arc<PeerCertificate>,
}

/// What a client has shown in a handshake that asked for its certificate.
pub(crate) struct ShownChain {
    chain: Vec<CertificateDer<'static>>,
    /// The last judgement, which spares the connection's further requests the signatures.
    judged: Mutex<Option<Judged>>,
}

impl ShownChain {
    pub(crate) fn new(chain: Vec<CertificateDer<'static>>) -> Self {
        Self { chain, judged: Mutex::default() }
    }
}

impl ClientCertificate {
    /// Returns the client's certificate, if it has shown one.
    pub(crate) fn judge(&self, shown: &ShownChain) -> Option<Arc<PeerCertificate>> {
        let cas = self.cas.as_ref()?;
        let identity = || CertificateIdentity::of(shown.chain.first()?);
        let mut judged = shown.judged.lock();
        judged.take_if(|last| !Arc::ptr_eq(&last.cas, cas) || last.depth != self.depth);
        if judged.is_none() {
            let identity = identity()?;
            let verdict = cas.verify(&shown.chain, self.depth);
            let certificate = Arc::new(PeerCertificate { identity, verdict });
            *judged = Some(Judged { cas: cas.clone(), depth: self.depth, certificate });
        }
        judged.as_ref().map(|last| last.certificate.clone())
    }

    fn refuse(&self, cause: &'static str) -> LocalReply {
        match &self.error_page {
            Some(page) => {
                LocalReply::new(StatusCode::FOUND, cause).with(header::LOCATION, page.clone())
            }
            None => LocalReply::new(StatusCode::BAD_REQUEST, cause),
        }
    }

    fn check(&self, exchange: &mut Exchange<'_>) -> Result<(), LocalReply> {
        let downstream = exchange.downstream;
        // A snippet's redirect may be what leads the client to HTTPS.
        let is_redirected = exchange.script.as_ref().is_some_and(|script| script.is_redirect());
        if !downstream.is_tls && (self.allows_plain_http || is_redirected) {
            return Ok(());
        }
        if downstream.is_tls && downstream.shown_chain.is_none() {
            let cause = "this host needs a TLS connection of its own";
            return Err(LocalReply::closing(StatusCode::MISDIRECTED_REQUEST, cause));
        }
        let peer = downstream.shown_chain.as_ref().and_then(|shown| self.judge(shown));
        match (peer.as_ref().map(|peer| peer.verdict), self.verification) {
            (None, ClientVerification::Required) => {
                return Err(self.refuse("it needs a client certificate"));
            }
            (Some(Err(_)), ClientVerification::Required | ClientVerification::Optional) => {
                return Err(self.refuse("the client certificate is not valid"));
            }
            _ => {}
        }
        // The subject of a certificate that anyone could have made proves nothing.
        let valid = peer.as_ref().filter(|peer| peer.verdict.is_ok());
        let subject = valid.map_or("", |peer| &peer.identity.subject).as_bytes();
        let matches =
            |it: &Arc<Pcre>| matches!(it.find(subject, &mut Budget::default()), Ok(Some(_)));
        if !self.subject.as_ref().is_none_or(matches) {
            let cause = "the client certificate's subject is not allowed";
            return Err(LocalReply::new(StatusCode::FORBIDDEN, cause));
        }
        exchange.variables().certificate = peer;
        Ok(())
    }
}

impl Filter for ClientCertificate {
    fn describe(&self) -> Option<String> {
        let need =
            if self.verification == ClientVerification::Required { "a" } else { "an optional" };
        Some(format!("{need} client certificate"))
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        self.check(exchange).map_or_else(Step::Respond, |()| Step::Continue)
    }
}
