//! `towline edge bans`, with several replicas.

use anyhow::{Result, ensure};
use serde_json::Value;
use towline_testkit::{Output, Run, Signal, Valkey, command, eventually, signal};

use super::BEHIND_PROXY;
use crate::edge::{Edge, EdgeFixture};
use crate::{World, assert_says, binary};

suite! {
    Root: [bans_of_all_replicas_are_listed_and_lifted, bans_in_redis_are_listed_once_and_lifted],
    Conformance: [a_replica_that_does_not_answer_is_named],
}

impl EdgeFixture<'_> {
    fn bans(&self, arguments: &str) -> Result<Output> {
        let mut towline = command(binary());
        towline.args(["edge", "bans"]).args(arguments.split(' ')).args([
            "-n",
            &self.class,
            "--class",
            &self.class,
        ]);
        towline.env("KUBECONFIG", self.space.via.kubeconfig()).run()
    }

    /// Returns each ban as `ADDRESS HOST`.
    fn banned(&self, arguments: &str) -> Result<Vec<String>> {
        let bans: Vec<Value> =
            serde_json::from_str(&self.bans(&format!("{arguments} -o json"))?.ok()?)?;
        let site =
            |ban: &Value| ban["site"].as_str().unwrap().replace(&format!("{}/", self.class), "");
        Ok(bans
            .iter()
            .map(|ban| format!("{} {}", ban["address"].as_str().unwrap(), site(ban)))
            .collect())
    }

    /// Starts two replicas, on which one bad request to `shop` or `blog` brings a ban.
    fn replicas_with_bans(&self, variables: &[(&str, &str)]) -> Result<[Edge; 2]> {
        self.echoes("web", &["web"])?;
        let edges =
            [self.edge_with(&BEHIND_PROXY, variables)?, self.edge_with(&BEHIND_PROXY, variables)?];
        let sites = ["shop", "blog"]
            .map(|host| self.site(host, &[("ban-threshold", "1"), ("methods", "GET")]));
        self.serve(&edges.each_ref(), &sites)?;
        self.until_entries(2).map(|()| edges)
    }

    fn until_entries(&self, count: usize) -> Result<()> {
        eventually("each replica has its entry", || {
            let query =
                format!("get secret towline-edge-{}.bans -o jsonpath={{.data}}", self.class);
            let data = self.space.kubectl(&query).ok()?;
            ensure!(data.matches("\"replica.").count() == count, "{data}");
            Ok(())
        })
    }
}

fn misbehave(edge: &Edge, client: &str, url: &str) {
    assert_eq!(
        [&["--request", "PUT"][..], &[]].map(|more| edge.status_for(client, url, more)),
        [405, 403]
    );
}

fn bans_of_all_replicas_are_listed_and_lifted(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        assert_says(&fixture.bans("list")?.stderr, "no running edge with bans");
        let [one, other] = fixture.replicas_with_bans(&[])?;
        misbehave(&one, "192.0.2.1", "http://shop/");
        misbehave(&other, "192.0.2.1", "http://shop/");
        misbehave(&other, "192.0.2.1", "http://blog/");
        misbehave(&one, "2001:db8::7", "http://shop/");
        assert_eq!(
            fixture.banned("list")?,
            ["192.0.2.1 blog", "192.0.2.1 shop", "2001:db8:: shop"]
        );

        assert_says(&fixture.bans("lift 192.0.2.1 --host shop")?.ok()?, "192.0.2.1");
        assert_eq!(
            [&one, &other].map(|edge| edge.status_for("192.0.2.1", "http://shop/", &[])),
            [200; 2]
        );
        assert_eq!(fixture.banned("lift 2001:db8::8")?, ["2001:db8:: shop"]);
        signal(one.process.id(), Signal::TERM)?;
        fixture.until_entries(1)?;
        assert_eq!(fixture.banned("list")?, ["192.0.2.1 blog"]);
        Ok(())
    })
}

fn bans_in_redis_are_listed_once_and_lifted(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let mut valkey = Valkey::start()?;
        let [one, other] = fixture.replicas_with_bans(&[("TOWLINE_REDIS", &valkey.url())])?;
        misbehave(&one, "192.0.2.1", "http://shop/");
        misbehave(&other, "2001:db8::7", "http://blog/");
        assert_eq!(fixture.banned("list")?, ["192.0.2.1 shop", "2001:db8:: blog"]);
        assert_eq!(fixture.banned("lift 192.0.2.1")?, ["192.0.2.1 shop"]);
        assert_eq!(
            [&one, &other].map(|edge| edge.status_for("192.0.2.1", "http://shop/", &[])),
            [200; 2]
        );
        assert_eq!(fixture.banned("list")?, ["2001:db8:: blog"]);

        valkey.process.kill();
        misbehave(&one, "192.0.2.3", "http://shop/");
        let partial = fixture.bans("list")?;
        assert!(
            partial.code == Some(4) && partial.stdout.contains("192.0.2.3"),
            "{}",
            partial.stderr
        );
        assert_says(&partial.stderr, "cannot use Redis");
        Ok(())
    })
}

fn a_replica_that_does_not_answer_is_named(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let [one, mut other] = fixture.replicas_with_bans(&[])?;
        misbehave(&one, "192.0.2.1", "http://shop/");
        other.process.kill();
        let partial = fixture.bans("lift 192.0.2.1")?;
        assert_eq!(
            (partial.code, one.status_for("192.0.2.1", "http://shop/", &[])),
            (Some(4), 200)
        );
        assert_says(&partial.stderr, "has not answered");
        Ok(())
    })
}
