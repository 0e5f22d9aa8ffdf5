//! The same requests to the edge and to nginx with libmodsecurity, under the same rules.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use towline_testkit::{Crs, ModSecurity, Nginx, SingleNodeCluster, eventually, free_port, scratch};

use super::traffic::{HOST, PAGES, Traffic};
use crate::World;
use crate::edge::{EdgeFixture, exchange, rules};

suite! {
    Root: [a_sample_agrees_with_libmodsecurity, each_known_difference_is_as_the_docs_say],
    Conformance: [it_agrees_with_libmodsecurity_at_paranoia_level_1, it_agrees_with_libmodsecurity_at_paranoia_level_2],
}

const REQUESTS: usize = 10_000;
const FAMILIES: [u64; 20] = [
    911, 913, 920, 921, 922, 930, 931, 932, 933, 934, 941, 942, 943, 944, 949, 950, 951, 952, 953,
    954,
];

#[derive(Debug, Default, PartialEq)]
struct Outcome {
    /// The status with which the firewall refused the request, or `None` if the request passed.
    refusal: Option<u64>,
    rules: BTreeSet<u64>,
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    text.split_once(label)?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

fn of_reference(lines: &[String]) -> Outcome {
    Outcome {
        refusal: lines.iter().find_map(|line| number_after(line, "Access denied with code ")),
        rules: lines.iter().filter_map(|line| number_after(line, "] [id \"")).collect(),
    }
}

fn of_edge(report: &Value) -> Outcome {
    let matches = report["matches"].as_array().into_iter().flatten();
    Outcome {
        refusal: report["refusal"]["status"].as_u64(),
        rules: matches.filter_map(|found| found["rule"].as_u64()).collect(),
    }
}

/// Sends a request and returns the status, or `None` if the connection is cut before the status arrives.
fn send(port: u16, request: &str) -> Result<Option<u64>> {
    Ok(number_after(&exchange(port, request.as_bytes())?, "HTTP/1.1 "))
}

fn backend() -> Result<(Nginx, u16)> {
    let page = |(number, text)| format!("location = /page/{number} {{ return 200 '{text}'; }}");
    let port = free_port()?;
    let pages = String::from_iter(PAGES.iter().enumerate().map(page));
    let server = format!(
        "server {{ listen {}:{port}; default_type text/html; {pages} location / {{ return 200 ok; }} }}",
        SingleNodeCluster::NODE_IP
    );
    Ok((Nginx::start("127.0.0.1", free_port()?, "", &server, "")?, port))
}

/// Returns towline's outcome and libmodsecurity's for each request. Request N must have the id `rN`.
fn outcomes(
    fixture: &EdgeFixture<'_>,
    paranoia: u8,
    requests: &[String],
) -> Result<Vec<[Outcome; 2]>> {
    let crs = Crs::new(paranoia, true)?;
    let (_backend, port) = backend()?;
    let dir = scratch("comparison")?;
    let log = dir.path().join("access.log");
    let edge = fixture.edge(&[
        "--rules",
        &crs.path().to_string_lossy(),
        "--access-log",
        &log.to_string_lossy(),
    ])?;
    let reference =
        ModSecurity::start(&crs.path(), &format!("{}:{port}", SingleNodeCluster::NODE_IP), true)?;
    fixture.service("web", &[port])?;
    let mut all_hosts = rules(&["any Prefix / web"]);
    all_hosts["rules"][0]["host"].take();
    fixture.apply(&[fixture.object("shop", &[], all_hosts)])?;
    edge.until(&format!("http://{HOST}/"), &[], "200")?;

    let send_all = |port| {
        requests
            .iter()
            .map(|request| send(port, request).context(request.clone()))
            .collect::<Result<Vec<_>>>()
    };
    let (statuses, theirs) = std::thread::scope(|scope| {
        let theirs = scope.spawn(|| send_all(reference.port));
        (send_all(edge.http), theirs.join().unwrap())
    });
    let statuses = statuses?;
    theirs?;
    let mut both = eventually("both have logged every request", || {
        let text = std::fs::read_to_string(&log)?;
        let mut own = HashMap::new();
        for line in text.lines() {
            let line: Value = serde_json::from_str(line)?;
            own.extend(
                line["requestId"].as_str().map(|id| (id.to_owned(), of_edge(&line["firewall"]))),
            );
        }
        let theirs = HashMap::from_iter(
            reference.logged()?.into_iter().map(|(id, lines)| (id, of_reference(&lines))),
        );
        let missing = (0..requests.len())
            .find(|id| [&own, &theirs].iter().any(|all| !all.contains_key(&format!("r{id}"))));
        ensure!(missing.is_none(), "no firewall saw {:?}", missing.map(|id| &requests[id]));
        Ok([own, theirs])
    })?;
    let pair = |(id, request): (usize, _)| {
        let pair = both.each_mut().map(|all| all.remove(&format!("r{id}")).unwrap());
        assert_eq!(statuses[id], pair[0].refusal.or(Some(200)), "{request}");
        pair
    };
    Ok(requests.iter().enumerate().map(pair).collect())
}

/// Returns the ids of the rules that both firewalls have matched.
fn compare(fixture: &EdgeFixture<'_>, paranoia: u8, total: usize) -> Result<BTreeSet<u64>> {
    let mut traffic = Traffic::new(paranoia.into());
    let requests = Vec::from_iter((0..total).map(|id| traffic.next(id)));
    let mut differences = Vec::new();
    let mut verdicts = 0;
    let mut blocked = 0;
    let mut seen = BTreeSet::new();
    for ([own, theirs], request) in outcomes(fixture, paranoia, &requests)?.iter().zip(&requests) {
        seen.extend(own.rules.intersection(&theirs.rules).copied());
        blocked += usize::from(own.refusal.is_some());
        verdicts += usize::from(own.refusal != theirs.refusal);
        if own != theirs {
            let [more, fewer] =
                [(own, theirs), (theirs, own)].map(|(one, other)| &one.rules - &other.rules);
            differences
                .push(format!("only towline {more:?}, only libmodsecurity {fewer:?}: {request:?}"));
        }
    }
    let count = differences.len();
    let differences = differences.join("\n");
    let summary = format!(
        "paranoia level {paranoia}: of {total} requests {blocked} are blocked, by {} rules; {count} differ, {verdicts} in their verdict",
        seen.len()
    );
    eprintln!("{differences}\n{summary}");
    assert!(count * 1000 <= total, "{summary}");
    assert!((total / 4..total * 3 / 4).contains(&blocked), "{summary}");
    Ok(seen)
}

fn a_sample_agrees_with_libmodsecurity(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| compare(fixture, 1, REQUESTS / 10).map(drop))
}

fn compare_all_families(fixture: &EdgeFixture<'_>, paranoia: u8) -> Result<()> {
    let seen = compare(fixture, paranoia, REQUESTS)?;
    let unseen = Vec::from_iter(
        FAMILIES.iter().filter(|family| !seen.iter().any(|id| id / 1000 == **family)),
    );
    assert!(unseen.is_empty(), "no rule of {unseen:?} has matched");
    Ok(())
}

fn it_agrees_with_libmodsecurity_at_paranoia_level_1(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| compare_all_families(fixture, 1))
}

fn it_agrees_with_libmodsecurity_at_paranoia_level_2(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| compare_all_families(fixture, 2))
}

/// Checks the documented differences that do not depend on the order of a hash table.
fn each_known_difference_is_as_the_docs_say(world: &World) -> Result<()> {
    let form = |part: &str| {
        (
            "multipart/form-data; boundary=b",
            format!("--b\r\nContent-Disposition: form-data; name=a\r\n{part}\r\n--b--\r\n"),
        )
    };
    let text = |kind, body: &str| (kind, body.to_owned());
    // Each case names a rule that only one firewall matches, and whether that firewall is towline.
    let cases = [
        ("/", form("\r\n<svg\r\nonload=a()>"), 941_120, true),
        ("/", form("Content-Type: text/plain; charset=utf-8\r\n\r\na"), 922_110, false),
        ("/?a=/etc/passwd+a../", text("text/xml", "<a/>"), 930_120, true),
        ("/", text("text/xml\r\nContent-Encoding: gzip", "<a/>"), 920_450, false),
        ("/a/../b", text("text/xml", "<a/>"), 930_110, false),
        ("/", text("text/xml", "<!DOCTYPE a [<!ENTITY b \"c\">]><a>&b;</a>"), 200_002, true),
    ];
    let requests =
        Vec::from_iter(cases.iter().enumerate().map(|(id, (target, (kind, body), ..))| {
            let head = format!(
                "Host: {HOST}\r\nX-Request-Id: r{id}\r\nConnection: close\r\nContent-Type: {kind}"
            );
            format!(
                "POST {target} HTTP/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            )
        }));
    EdgeFixture::shared(world, |fixture| {
        let all = outcomes(fixture, 1, &requests)?;
        for (pair, case @ (.., rule, is_own)) in all.iter().zip(&cases) {
            assert_eq!(
                pair.each_ref().map(|one| one.rules.contains(rule)),
                [*is_own, !is_own],
                "{case:?}: {pair:?}"
            );
        }
        Ok(())
    })
}
