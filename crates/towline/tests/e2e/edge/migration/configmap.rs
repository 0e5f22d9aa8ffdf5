//! The ConfigMap of ingress-nginx's controller.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Run, SingleNodeCluster, free_port};

use crate::edge::{Edge, EdgeFixture};
use crate::{World, assert_says, binary};

suite! {
    Root: [its_guards_close_routes_until_the_operator_has_chosen],
}

const NAME: &str = "ingress-nginx-controller";

fn configmap(data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": data})
}

fn its_guards_close_routes_until_the_operator_has_chosen(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let auth_url = format!(
            "http://{}:{}/verdict",
            SingleNodeCluster::NODE_IP,
            fixture.echoes("web", &["web"])?[0]
        );
        let mut data = json!({
            "global-auth-url": auth_url, "global-auth-response-headers": "X-User", "whitelist-source-range": "127.0.0.1",
            "use-forwarded-headers": "true", "proxy-real-ip-cidr": "127.0.0.3",
            "hide-headers": "X-Powered-By", "worker-processes": "4", "retry-non-idempotent": "true",
        });
        let left = fixture.edge(&[])?;
        let key = format!("{}/{NAME}", fixture.space.name);
        fixture.serve(
            &[&left],
            &[
                configmap(&data),
                fixture.site("global", &[("n/enable-global-auth", "true")]),
                fixture.site(
                    "open",
                    &[
                        ("n/enable-global-auth", "false"),
                        ("n/whitelist-source-range", "127.0.0.0/8"),
                    ],
                ),
                fixture.site("plain", &[]),
                fixture.site("own", &[("tries", "2")]),
            ],
        )?;
        let undecided = fixture.edge_at([free_port()?, free_port()?], &[], &[])?;
        let using = fixture.edge(&["--nginx-configmap", &key])?;
        let statuses = |edge: &Edge, from| {
            ["global", "open", "plain", "own"].map(|host| {
                edge.ask(&format!("http://{host}/"), &["--interface", from]).unwrap().status
            })
        };
        assert_eq!(statuses(&undecided, "127.0.0.1"), [503, 503, 200, 200]);
        assert_eq!(statuses(&left, "127.0.0.2"), [200; 4]);
        assert_eq!(statuses(&using, "127.0.0.1"), [401, 200, 401, 401]);
        assert_eq!(statuses(&using, "127.0.0.2"), [403, 200, 403, 403]);
        let response = using.ask(
            "https://global/",
            &["-k", "-H", "x-verdict: 200", "-H", "x-say-x-powered-by: php"],
        )?;
        assert_eq!(
            (
                &response.seen()["headers"]["x-user"],
                response.header("x-powered-by"),
                response.header("strict-transport-security")
            ),
            (&json!("https://global/"), None, Some("max-age=31536000; includeSubDomains"))
        );
        for (from, host) in [("127.0.0.3", "public.test"), ("127.0.0.1", "open")] {
            let seen = using
                .ask("http://open/", &["--interface", from, "-H", "X-Forwarded-Host: public.test"])?
                .seen();
            assert_eq!([&seen["headers"]["host"], &seen["headers"]["x-forwarded-host"]], [host; 2]);
        }
        undecided.until_logged(&format!("--nginx-configmap {key} to use it"))?;
        using.until_logged("retry-non-idempotent is not supported")?;

        let towline = |arguments: &str| {
            fixture.space.via.command(binary()).args(arguments.split_whitespace()).run()
        };
        let check = |more: &str| {
            towline(&format!("edge check -n {0} --class {0} {more}", fixture.space.name))
        };
        assert_says(
            &check("")?.stdout,
            &format!(
                "/plain: NginxConfigMap: ingress-nginx's ConfigMap {key} sets whitelist-source-range, global-auth-url"
            ),
        );
        assert_says(
            &check(&format!("--nginx-configmap {key}"))?.stdout,
            &format!("ConfigMap {key}: UnsupportedSetting: retry-non-idempotent"),
        );
        assert_eq!(check("--nginx-configmap none")?.code, Some(0));
        let install = |more: &str| {
            towline(&format!(
                "install edge -n {} --image none --timeout 1s {more}",
                fixture.space.name
            ))
        };
        assert_says(&install("--nginx-configmap a/b")?.stderr, "the ConfigMap a/b does not exist");

        data["block-user-agents"] = "~*(?!bot)".into();
        fixture.apply(&[configmap(&data)])?;
        using.until("http://open/", &[], "503")?;
        fixture.space.kubectl(&format!("delete configmap {NAME}")).ok()?;
        using.until_logged("is gone; its last settings stay in use")?;
        assert_eq!(statuses(&fixture.edge(&["--nginx-configmap", &key])?, "127.0.0.1"), [503; 4]);
        assert_eq!(statuses(&undecided, "127.0.0.1"), [503, 503, 200, 200]);
        Ok(())
    })
}
