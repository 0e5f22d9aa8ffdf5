//! The value of each setting that nothing has set.

use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use towline_proxy::filter::cors::Origin;
use towline_proxy::{BanPolicy, UpstreamOptions};

use super::{
    Acme, AddressList, Canary, Compression, CopyOnWrite, Cors, Limits, RealAddress, Redirects,
    Settings, Sticky,
};

impl Default for Settings {
    fn default() -> Self {
        static DEFAULTS: LazyLock<Settings> = LazyLock::new(Settings::built_in);
        DEFAULTS.clone()
    }
}

impl Settings {
    fn built_in() -> Self {
        let seconds = Duration::from_secs;
        let statuses = [400, 401, 403, 404, 405, 429].into_iter().flat_map(StatusCode::from_u16);
        Self {
            written_for: None,
            has_own_paths: false,
            guards_its_host: false,
            aliases: Vec::new(),
            share_with: Vec::new(),
            is_logged: true,
            redirects: Redirects {
                allow_http: true,
                to_https: true,
                force_https: false,
                https_exempt_paths: None,
                target: None,
                code: StatusCode::MOVED_PERMANENTLY,
                keeps_path: false,
                app_root: None,
            }
            .into(),
            regex_paths: None,
            rewrite: None,
            upstream: UpstreamOptions::default(),
            proxying: CopyOnWrite::default(),
            own_guards: Default::default(),
            max_body_bytes: None,
            client_timeout: seconds(20),
            headers: CopyOnWrite::default(),
            cors: Cors {
                is_on: false,
                origins: vec![Origin::Any],
                methods: HeaderValue::from_static("GET, PUT, POST, DELETE, PATCH, OPTIONS"),
                headers: None,
                expose: None,
                credentials: false,
                max_age: seconds(86_400),
                answers_all_options: false,
                refuses_other_origins: false,
            }
            .into(),
            access: CopyOnWrite::default(),
            real_address: RealAddress {
                is_on: None,
                trusted: None,
                trusts_private: false,
                takes_forwarded_host: false,
                header: towline_proxy::FORWARDED_FOR,
            }
            .into(),
            sticky: Sticky {
                is_on: false,
                cookie: "INGRESSCOOKIE".to_owned(),
                path: None,
                max_age: None,
                same_site: Some("Lax"),
                is_always_secure: false,
                domain: None,
                spares_old_browsers: false,
            }
            .into(),
            canary: Canary {
                is_on: false,
                weight: 0,
                total: 100,
                header: None,
                header_value: None,
                header_pattern: None,
                cookie: None,
            }
            .into(),
            compression: Compression { is_on: false, min_bytes: 1000, level: 5, types: Vec::new() }
                .into(),
            limits: Limits {
                has_rates: false,
                rates: [0; 4],
                burst: 1,
                has_concurrency: false,
                concurrency: [10, 100],
                exempt: AddressList::default(),
                has_bans: false,
                bans: BanPolicy {
                    statuses: statuses.collect(),
                    threshold: 10,
                    window: seconds(60),
                    time: seconds(86_400),
                },
            }
            .into(),
            acme: Acme::default(),
            brotli: Compression { is_on: false, min_bytes: 1000, level: 6, types: Vec::new() }
                .into(),
            cookies: CopyOnWrite::default(),
            by_path: CopyOnWrite::default(),
            tracing: CopyOnWrite::default(),
            resolved: CopyOnWrite::default(),
            values: Box::default(),
        }
    }
}
