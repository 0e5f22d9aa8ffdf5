//! The directives of one block that are not statements, and how a block inherits them.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use towline_pki::ClientCas;
use towline_proxy::filter::address_rules::AddressRules;
use towline_proxy::filter::response_rewrite::{CookieAttributes, Replacement};
use towline_proxy::filter::script_headers::{Expiry, ResponseEdit};
use towline_proxy::filter::template_headers::HeaderEdit;
use towline_proxy::script::{ErrorPage, Statement, Template};

/// Defines [`Directives`], whose fields are grouped by how nginx inherits them.
macro_rules! directives {
    (
        replaced { $($(#[$replaced_doc:meta])* $replaced:ident: $replaced_type:ty,)* }
        added { $($(#[$added_doc:meta])* $added:ident: $added_type:ty,)* }
    ) => {
        /// What a block says. `None` means that it does not have the directive.
        #[derive(Clone, Default)]
        pub(crate) struct Directives {
            $($(#[$replaced_doc])* pub(crate) $replaced: Option<$replaced_type>,)*
            $($(#[$added_doc])* pub(crate) $added: Vec<$added_type>,)*
        }

        impl Directives {
            pub(crate) const NONE: Self = Self { $($replaced: None,)* $($added: Vec::new(),)* };

            pub(crate) fn is_empty(&self) -> bool {
                $(self.$replaced.is_none() &&)* $(self.$added.is_empty() &&)* true
            }

            /// Returns what holds in this block, inside `outer`. One directive of a kind replaces all of
            /// that kind in `outer`, except for those of the headers-more module, which add up.
            pub(crate) fn inside(&self, outer: &Self) -> Self {
                Self {
                    $($replaced: self.$replaced.as_ref().or(outer.$replaced.as_ref()).cloned(),)*
                    $($added: [&outer.$added[..], &self.$added].concat(),)*
                }
            }
        }
    };
}

directives! {
    replaced {
        addresses: AddressRules,
        satisfies_any: bool,
        /// Set by `auth_basic off`.
        skips_basic_auth: (),
        /// Set by `auth_request off`.
        skips_auth_server: (),
        auth_variables: Vec<(Arc<str>, Template)>,
        /// What `auth-snippet` and the annotations do to the request for the auth server.
        auth_statements: Vec<Statement>,
        auth_edits: Vec<HeaderEdit>,
        /// The CAs in the Secret of `mtls-secret`.
        client_cas: Arc<ClientCas>,
        /// The headers of `proxy_set_header`.
        request_edits: Vec<HeaderEdit>,
        hidden_headers: Vec<HeaderName>,
        /// The headers of `add_header`.
        added_headers: Vec<ResponseEdit>,
        expiry: Option<Expiry>,
        charset: Option<String>,
        default_type: HeaderValue,
        substitutions: Vec<(Template, Template)>,
        substitutes_once: bool,
        substitution_types: Vec<String>,
        substitution_keeps_validators: bool,
        error_pages: Vec<ErrorPage>,
        intercepts_errors: bool,
        has_absolute_redirects: bool,
        redirects: Vec<Replacement>,
        cookie_domains: Vec<Replacement>,
        cookie_paths: Vec<Replacement>,
        cookie_attributes: Vec<CookieAttributes>,
        max_body_bytes: u64,
        client_timeout: Duration,
        connect_timeout: Duration,
        read_timeout: Duration,
        send_timeout: Duration,
        tries: u32,
        tls_name: HeaderValue,
        rate: u64,
        rate_after: u64,
        compresses: bool,
        compression_types: Vec<String>,
        compression_level: u32,
        compression_min_bytes: u64,
        is_logged: bool,
    }
    added {
        /// The edits of `more_set_headers` and `more_clear_headers`.
        response_edits: ResponseEdit,
        /// The edits of `more_set_input_headers` and `more_clear_input_headers`.
        input_edits: HeaderEdit,
    }
}
