//! The page that solves a puzzle. It loads nothing else.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::HeaderValue;

use crate::headers::value_of;

const SCRIPT: &str = include_str!("solver.js");
const STYLE: &str =
    ":root{color-scheme:light dark}body{font:1rem system-ui;margin:20vh 1rem;text-align:center}";

/// The page's `Content-Security-Policy`, which allows its own script and style and nothing else.
pub(super) static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    let [script, style] =
        [SCRIPT, STYLE].map(|text| BASE64.encode(towline_pki::digest(text.as_bytes()).0));
    value_of(format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:"
    ))
});

/// Returns the page. A puzzle has only digits, letters and dots, and so needs no escaping.
pub(super) fn html(puzzle: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="robots" content="noindex">
<link rel="icon" href="data:,">
<title>Checking your browser</title>
<style>{STYLE}</style>
<h1>Checking your browser</h1>
<p role="status" data-puzzle="{puzzle}">This takes a moment, and the page then opens by itself.</p>
<noscript>Turn on JavaScript to go on.</noscript>
<script type="module">{SCRIPT}</script>
</html>
"#
    )
}
