use std::time::Duration;

use super::SnippetPlace::{Auth, Location, Server};
use super::{check_snippet, syntax, time};

#[test]
fn words_are_split_and_unescaped_as_nginx_does() {
    let text =
        "\u{feff}# note\r\na 'b \\' c' \"d\\n\" ${e}f g#h \\.i\\\\ \"\";\r\nif (x = 'y'){ z; }";
    let parsed = syntax::parse(text).unwrap();
    assert_eq!(parsed[0].arguments, ["b ' c", "d\n", "${e}f", "g#h", "\\.i\\", ""]);
    assert_eq!(parsed[1].arguments, ["(x", "=", "y", ")"]);
    assert_eq!([parsed[0].line, parsed[1].line], [2, 3]);
}

#[test]
fn times_add_up_their_parts() {
    let seconds = |text| time(text).as_ref().map(Duration::as_secs);
    assert_eq!(
        ["90", "1h 30m", "1h30m", "1M", "1y"].map(seconds),
        [90, 5400, 5400, 2_592_000, 31_536_000].map(Some)
    );
    assert_eq!(["", "m", "1x", "1.5h", "99999y", "$time"].map(seconds), [None; 6]);
}

#[test]
fn what_cannot_be_translated_is_refused_with_its_line() {
    for (place, text, expected) in [
        (
            Server,
            "gzip on;\n\nroot /etc;",
            "line 3: root is not supported, since a snippet can read",
        ),
        (Server, "location / {\n alias /var/run/secrets/;\n}", "line 2: alias is not supported"),
        (Server, "include /etc/passwd;", "line 1: include"),
        (Server, "access_log /tmp/x;", "line 1: access_log"),
        (
            Location,
            "\naccess_by_lua_block { it's }",
            "line 2: access_by_lua_block is not supported, since",
        ),
        (Location, "if (-f $uri) { return 403; }", "line 1: a test of a file"),
        (Location, "set_real_ip_from 0.0.0.0/0;", "use towline.dev/trusted-proxies"),
        (Location, "set $remote_addr 10.0.0.1;", "$remote_addr cannot be set"),
        (Location, "modsecurity off;", "modsecurity is not supported"),
        (Location, "proxy_pass http://other;", "has its own backend"),
        (Server, "location / { proxy_pass http://$arg_to; }", "no variable in the host"),
        (Server, "location / { proxy_pass http://web$arg_to; }", "no variable in the host"),
        (Server, "location ~ a { proxy_pass http://web/; }", "no fixed path"),
        (
            Server,
            "if ($a) {\n add_header a b;\n}",
            "line 2: add_header is not supported in this if",
        ),
        (Auth, "rewrite ^ /x;", "rewrite is not supported in an auth snippet"),
        (Server, "}\nserver {", "line 1: a } closes nothing"),
        (Server, "\nlocation / {", "line 2: the block is not closed"),
        (Server, "deny all", "line 1: the directive lacks its closing semicolon"),
        (Server, "\nreturn 200 'a;\n", "line 2: a quote is not closed"),
        (Server, "deny 10.0.0.300;", "write deny ADDRESS"),
        (Server, "rewrite (a /b;", "line 1: the pattern cannot be used"),
        (Server, "add_header A 'cost: $';", "a $ must be followed"),
        (Server, "ssl_protocols TLSv1.3;", "not supported with this value"),
        (Server, &"location / {".repeat(9), "nested 8 deep"),
        (Server, &"gzip on;".repeat(1001), "1,000 directives"),
        (Server, &"rewrite a b;".repeat(251), "250 patterns"),
        (Server, &" ".repeat(70_000), "64 KiB"),
    ] {
        let error =
            check_snippet(text, place).err().unwrap_or_else(|| panic!("{text}")).to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn no_error_quotes_an_argument() {
    let error =
        check_snippet("proxy_set_header Authorization Bearer hunter2;", Location).unwrap_err();
    assert_eq!(error.to_string(), "line 1: write proxy_set_header NAME VALUE");
}
