//! nginx's configuration in an Ingress's annotations, which any namespace can write.

use towline_edge::{SnippetPlace, check_snippet};

/// Reading a snippet never panics, an error names one of its lines, and line ends change nothing.
pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    for place in [SnippetPlace::Server, SnippetPlace::Location, SnippetPlace::Auth] {
        let line = check_snippet(text, place).err().map(|error| error.line);
        assert!(line.is_none_or(|line| (1..=text.split('\n').count()).contains(&line)));
        if !text.contains(['\r', '\\']) && text.len() < 30_000 {
            let saved_on_windows = check_snippet(&text.replace('\n', "\r\n"), place);
            assert_eq!(saved_on_windows.err().map(|error| error.line), line);
        }
    }
}

/// Returns snippets that use each kind of directive.
pub fn seeds() -> Vec<Vec<u8>> {
    [
        "set $a \"${host}x\";\nif ($a ~* '^(?<n>b)(?!c)') {\n return 301 https://$n$request_uri;\n}",
        "rewrite ^/(.*)$ /x/$1?y=$arg_z? last; # note\nerror_page 404 500 =200 @e;",
        "location ~* \\.css$ { expires modified 1h30m; proxy_pass http://web.a.svc:80; }\nlocation =/ { deny all; }",
        "limit_except GET { allow 10.0.0.0/8; deny all; }\nsatisfy any;",
        "more_set_headers -s '404 500' -t text/html 'A: b' 'X-*';\nadd_header C $status always;",
        "sub_filter '</a>' '$uri';\nproxy_cookie_path ~^/(a) /$1; proxy_cookie_flags ~ secure; client_max_body_size 1m;",
        "proxy_set_header X-A $http_x_b;",
    ]
    .map(Vec::from)
    .into()
}
