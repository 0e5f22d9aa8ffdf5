//! The directives that are accepted and change nothing, and the advice for those that are refused.

use super::error::Cause;
use super::syntax::Directive;

/// These tune buffers, connections and logs that the edge does not have, or say what it does anyway.
const ANY_VALUE: &str = "server_tokens log_not_found log_subrequest rewrite_log uninitialized_variable_warn
    chunked_transfer_encoding sendfile sendfile_max_chunk tcp_nopush tcp_nodelay aio postpone_output output_buffers
    keepalive_timeout keepalive_requests keepalive_time keepalive_disable send_timeout reset_timedout_connection
    lingering_close lingering_time lingering_timeout client_header_timeout client_header_buffer_size
    large_client_header_buffers client_body_buffer_size client_body_in_single_buffer
    proxy_buffering proxy_buffers proxy_buffer_size proxy_busy_buffers_size proxy_max_temp_file_size
    proxy_temp_file_write_size proxy_request_buffering proxy_http_version proxy_socket_keepalive
    proxy_headers_hash_max_size proxy_headers_hash_bucket_size proxy_ignore_client_abort proxy_ignore_headers
    proxy_next_upstream_timeout proxy_ssl_server_name proxy_ssl_session_reuse proxy_ssl_verify_depth
    proxy_cache_bypass proxy_no_cache proxy_pass_header grpc_pass_header grpc_buffer_size grpc_socket_keepalive
    grpc_next_upstream_timeout http2_push_preload http2_max_field_size http2_max_header_size
    http2_max_concurrent_streams http2_body_preread_size http2_chunk_size ssl_session_timeout ssl_session_cache
    ssl_buffer_size ssl_prefer_server_ciphers ssl_stapling ssl_stapling_verify gzip_vary gzip_proxied gzip_buffers
    gzip_http_version gzip_disable gzip_static resolver resolver_timeout etag if_modified_since msie_padding
    types_hash_max_size source_charset autoindex";

/// These are accepted if every argument is one of the listed words.
const SOME_VALUES: [(&str, &str); 8] = [
    (
        "proxy_cache proxy_store proxy_ssl_verify port_in_redirect server_name_in_redirect recursive_error_pages",
        "off",
    ),
    (
        "proxy_pass_request_headers proxy_pass_request_body merge_slashes ignore_invalid_headers http2",
        "on",
    ),
    ("underscores_in_headers proxy_force_ranges gunzip brotli", "off"),
    ("proxy_next_upstream grpc_next_upstream", "error timeout"),
    ("ssl_protocols", "TLSv1 TLSv1.1 TLSv1.2 TLSv1.3"),
    ("error_log", "/dev/stderr /dev/null stderr debug info notice warn error crit"),
    ("access_log", "/dev/stdout /var/log/nginx/access.log upstreaminfo"),
    ("opentracing opentelemetry", "off"),
];

/// These have no effect on the request to an auth server, which has no body and takes its route's timeouts.
const FOR_AUTH: &str =
    "proxy_connect_timeout proxy_read_timeout proxy_send_timeout client_max_body_size
    proxy_pass_request_body proxy_intercept_errors";

const FILES: &str =
    "root alias include try_files index auth_basic_user_file access_log error_log ssl_certificate
    ssl_certificate_key ssl_client_certificate proxy_ssl_certificate proxy_ssl_certificate_key
    proxy_ssl_trusted_certificate";

/// The settings that do what these directives do.
const SETTINGS: [(&str, &str); 6] = [
    ("auth_basic", "basic-auth-secret"),
    ("auth_request", "auth-url"),
    ("limit_req limit_conn", "requests-per-second"),
    ("set_real_ip_from real_ip_header real_ip_recursive", "trusted-proxies"),
    ("underscores_in_headers", "underscore-headers"),
    ("modsecurity modsecurity_rules", "firewall-snippet"),
];

fn has(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

pub(super) fn has_no_effect(directive: &Directive, is_for_auth: bool) -> bool {
    let Directive { name, arguments, block, .. } = directive;
    let is_listed = |(names, words): &(&str, &str)| {
        has(names, name) && arguments.iter().all(|it| has(words, it))
    };
    // The edge cannot refuse TLS 1.2.
    let needs_tls13 = name == "ssl_protocols" && !arguments.iter().any(|it| it == "TLSv1.2");
    block.is_none()
        && (has(ANY_VALUE, name)
            || SOME_VALUES.iter().any(is_listed) && !needs_tls13
            || is_for_auth && has(FOR_AUTH, name))
}

pub(super) fn unsupported(name: &str) -> Cause {
    let advice = match SETTINGS.iter().find(|(names, _)| has(names, name)) {
        Some((_, setting)) => format!(": use towline.dev/{setting}"),
        None if has(FILES, name) => ", since a snippet can read and write no file".to_owned(),
        None if name == "ssl_protocols" => " with this value: it must include TLSv1.2".to_owned(),
        None => match SOME_VALUES.iter().find(|(names, _)| has(names, name)) {
            Some((_, words)) => {
                format!(" with this value: the edge accepts only {}", words.replace(' ', ", "))
            }
            None => String::new(),
        },
    };
    Cause::unsupported(name, &advice)
}
