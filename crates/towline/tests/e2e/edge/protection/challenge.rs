//! The bot challenge, in Chromium and against clients that are no browser.

use anyhow::{Context, Result};
use towline_testkit::{OidcProvider, Run, command};

use super::BEHIND_PROXY;
use crate::edge::{EdgeFixture, rules};
use crate::{World, assert_says};

suite! {
    Root: [chromium_passes_on_any_replica_and_curl_does_not, a_pass_is_for_one_client_and_exempt_clients_need_none],
}

fn chromium_passes_on_any_replica_and_curl_does_not(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let [one, other] = [fixture.edge(&[])?, fixture.edge(&[])?];
        let strict = "default-src 'none'; sandbox";
        let sites = [
            fixture.site(
                "work.test",
                &[
                    ("b/USE_ANTIBOT", "javascript"),
                    ("content-security-policy", strict),
                    ("content-type-options", "nosniff"),
                ],
            ),
            fixture.site(
                "script.test",
                &[("challenge", "javascript"), ("response-header.content-security-policy", strict)],
            ),
            fixture.site(
                "cookie.test",
                &[("b/USE_ANTIBOT", "cookie"), ("b/ANTIBOT_SUCCESS_URI", "/welcome")],
            ),
        ];
        fixture.serve(&[&one, &other], &sites)?;
        for edge in [&one, &other] {
            edge.until("http://work.test/", &[], "403")?;
        }

        let folder = OidcProvider::folder()?;
        std::fs::write(folder.path().join("challenge.mjs"), include_str!("challenge.mjs"))?;
        let mut node = command("node");
        node.arg("challenge.mjs").current_dir(&folder).env("HOME", folder.path()).args([
            format!("http://work.test:{}/cart?item=1", one.http),
            format!("http://work.test:{}/other", other.http),
            format!("https://script.test:{}//a.test/b", other.https),
            format!("https://script.test:{}/other", one.https),
            format!("http://cookie.test:{}/", one.http),
        ]);
        let expected = "403 307 200 /cart?item=1\n200 /other\n403 307 200 //a.test/b\n200 /other\n303 200 /welcome\n";
        assert_eq!(node.ok()?, expected);

        for url in ["http://work.test/", "http://script.test/"] {
            let refused = one.ask(url, &["--location", "--cookie", ""])?;
            assert_eq!((refused.status, refused.header("cache-control")), (403, Some("no-store")));
        }
        assert_eq!(one.get("http://cookie.test/")?.status, 303);
        assert_says(&other.probe("/metrics")?, "towline_edge_challenge_passes_total 1\n");
        Ok(())
    })
}

/// Solves the puzzle in a page, or with `is_right` false finds an answer that does not.
fn answer(page: &str, is_right: bool) -> Result<String> {
    let puzzle = page.split("data-puzzle=\"").nth(1).and_then(|rest| rest.split('"').next());
    let puzzle = puzzle.context("the page has no puzzle")?;
    let mut answers = (0..).map(|count| format!("{puzzle}.{count}"));
    let found =
        answers.find(|answer| (towline_pki::digest(answer.as_bytes()).0[0] == 0) == is_right);
    Ok(format!("towline_answer={}", found.unwrap()))
}

fn a_pass_is_for_one_client_and_exempt_clients_need_none(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let [one, other] = [fixture.edge(&BEHIND_PROXY)?, fixture.edge(&BEHIND_PROXY)?];
        let settings = [
            ("challenge", "proof-of-work"),
            ("challenge-difficulty", "8"),
            ("ban-threshold", "1"),
            ("b/ANTIBOT_IGNORE_IP", "192.0.2.9"),
            ("b/ANTIBOT_IGNORE_URI", r"^/api/ \.css$ ^/index\.php\?feed$"),
            ("b/ANTIBOT_IGNORE_USER_AGENT", "^Probe/"),
            ("b/WHITELIST_IP", "192.0.2.10"),
        ];
        let cheap =
            fixture.object("cheap", &[("challenge", "cookie")], rules(&["shop Prefix /cheap web"]));
        fixture.serve(
            &[&one, &other],
            &[fixture.site("shop", &settings), fixture.site("blog", &settings), cheap],
        )?;
        let page = one.until("http://shop/", &[], "403")?.body;
        other.until("http://shop/", &[], "403")?;

        let solved = answer(&page, true)?;
        assert_eq!(other.ask("http://shop/", &["--cookie", &answer(&page, false)?])?.status, 403);
        assert_eq!(other.status_for("192.0.2.1", "http://shop/", &["--cookie", &solved]), 403);
        let pass_of = |url, more| {
            let granted = other.ask(url, more)?;
            assert_eq!(granted.status, 307);
            anyhow::Ok(granted.header("set-cookie").unwrap().split(';').next().unwrap().to_owned())
        };
        let with_answer = ["--cookie", &solved];
        let pass = pass_of("http://shop/", &with_answer[..])?;
        let cheap_pass = pass_of("http://shop/cheap", &[])?;
        for (client, url, more, expected) in [
            ("127.0.0.1", "http://shop/", &["--cookie", &pass][..], 200),
            ("127.0.0.1", "http://shop/cheap", &["--cookie", &pass], 200),
            ("127.0.0.1", "http://shop/", &["--cookie", &cheap_pass], 403),
            ("192.0.2.1", "http://shop/", &["--cookie", &pass], 403),
            ("127.0.0.1", "http://shop/", &["--cookie", &pass, "--user-agent", "Other"], 403),
            ("127.0.0.1", "http://blog/", &["--cookie", &pass], 403),
            ("192.0.2.9", "http://shop/", &[], 200),
            ("192.0.2.10", "http://shop/", &[], 200),
            ("192.0.2.1", "http://shop/", &["--user-agent", "Probe/1"], 200),
            ("192.0.2.1", "http://shop/api/items", &[], 200),
            ("192.0.2.1", "http://shop/index.php?feed", &[], 200),
            ("192.0.2.1", "http://shop/admin;.css", &[], 403),
            ("192.0.2.1", "http://shop/.well-known/acme-challenge/a-Token_1", &[], 200),
            ("192.0.2.1", "http://shop/.well-known/acme-challenge/a?page=admin", &[], 403),
        ] {
            let status = one.status_for(client, url, more);
            assert_eq!(status, expected, "{client} {url} {more:?}");
        }
        Ok(())
    })
}
