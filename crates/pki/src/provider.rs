//! The one set of algorithms for all TLS.

use std::sync::{Arc, LazyLock};

use rustls::SupportedCipherSuite;
use rustls::crypto::{CryptoProvider, aws_lc_rs};

/// Picks the faster AES-128 implementation. aws-lc uses the vector AES instructions only with AVX-512. On
/// processors that have VAES without AVX-512, such as AMD's Zen 3, ring's cipher is nearly twice as fast.
fn aes_128() -> SupportedCipherSuite {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("vaes") && !is_x86_feature_detected!("avx512f") {
        return rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
    }
    aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256
}

/// Returns the shared rustls provider: aws-lc, with AES-128 preferred.
pub fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = aws_lc_rs::default_provider();
        let first = aes_128();
        // AES-128 comes first, as in Go, because every byte passes through up to four ciphers on its way.
        provider.cipher_suites.retain(|suite| suite.suite() != first.suite());
        provider.cipher_suites.insert(0, first);
        Arc::new(provider)
    });
    PROVIDER.clone()
}

/// Makes [`provider`] the default for libraries that set up their own TLS, which panic if there is no default.
pub fn install_default_provider() {
    let _ = CryptoProvider::clone(&provider()).install_default();
}
