//! The same commands, directly and through nginx and the hub, must give the same output and exit code.

use anyhow::{Result, ensure};
use towline_testkit::{PrivateCluster, Run, eventually, programs};

use crate::World;
use crate::comparison::{Terminal, compare};

suite! {
    Root: [
        get_and_explain,
        get_watch,
        apply_diff_patch_and_delete,
        wait,
        api_errors_and_warnings,
        logs_follow,
        service_proxy,
        helm_install_upgrade_and_rollback,
        python_client_watch,
    ],
}

fn config_map(name: &str, value: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, labels: {{watched: 'yes'}}}}\ndata: {{key: {value}}}\n---\n"
    )
}

/// Drops the transcript's lines that begin with one of `starts`. They hold times, ids or temporary file names.
fn without_lines(terminal: &mut Terminal<'_>, starts: &[&str]) {
    let is_stable = |line: &&str| !starts.iter().any(|start| line.starts_with(start));
    terminal.transcript = terminal.transcript.split_inclusive('\n').filter(is_stable).collect();
}

fn get_and_explain(world: &World) -> Result<()> {
    compare(
        world,
        &[
            "CREATED AT",
            "\"kind\": \"List\"",
            "system:basic-user",
            "replicas\t<integer>",
            "Server Version: v1.34",
        ],
        |terminal| {
            let builtin = "kubectl get clusterroles -l kubernetes.io/bootstrapping=rbac-defaults";
            for line in [
                builtin,
                &format!("{builtin} -o json"),
                &format!("{builtin} --chunk-size 7 -o name"),
            ] {
                terminal.run(line)?;
            }
            terminal.run("kubectl explain deployment.spec")?;
            terminal.run("kubectl api-resources")?;
            terminal.run("kubectl version")
        },
    )
}

fn change_watched_objects(terminal: &Terminal<'_>) -> Result<()> {
    for value in ["one", "two"] {
        terminal.command("kubectl apply -n NS -f -").run_with(&config_map("seen", value))?.ok()?;
    }
    terminal.command("kubectl delete -n NS configmap seen").ok().map(drop)
}

fn get_watch(world: &World) -> Result<()> {
    compare(
        world,
        &[
            "ADDED seen 1\nMODIFIED seen 1\nDELETED seen 1\n",
            "ADDED one\nMODIFIED two\nDELETED two\n",
        ],
        |terminal| {
            terminal
                .command("kubectl apply -n NS -f -")
                .run_with(&config_map("first", "zero"))?
                .ok()?;
            let watch =
                "kubectl get configmaps -n NS -l watched -w --output-watch-events --no-headers";
            let mut watches = [
                terminal.command(watch).start()?,
                terminal
                    .command(watch)
                    .arg(r#"-ojsonpath={.type} {.object.data.key}{"\n"}"#)
                    .start()?,
            ];
            watches.iter_mut().try_for_each(|watch| watch.line().map(drop))?;
            change_watched_objects(terminal)?;
            for watch in &mut watches {
                for _ in 0..3 {
                    // The table's fourth column is an age.
                    terminal.note(
                        &(watch.line()?.split_whitespace().take(3).collect::<Vec<_>>().join(" ")
                            + "\n"),
                    );
                }
            }
            Ok(())
        },
    )
}

fn apply_diff_patch_and_delete(world: &World) -> Result<()> {
    let expected = [
        "a created",
        "a unchanged",
        "-  key: one\n+  key: two\n",
        "[exit 1]",
        "b serverside-applied",
        "conflict with \"kubectl\"",
        "a patched",
        "\"a\" deleted",
    ];
    compare(world, &expected, |terminal| {
        for (line, name, value) in [
            ("apply", "a", "one"),
            ("apply", "a", "one"),
            ("diff", "a", "one"),
            ("diff", "a", "two"),
            ("apply", "a", "two"),
            ("apply --server-side", "b", "one"),
            ("apply --server-side --field-manager other", "b", "two"),
            ("replace", "b", &"x".repeat(900_000)),
        ] {
            terminal.record(
                terminal
                    .command(&format!("kubectl {line} -n NS -f -"))
                    .env("KUBECTL_EXTERNAL_DIFF", "diff -U0"),
                &config_map(name, value),
            )?;
        }
        terminal.run(r#"kubectl patch configmap a -n NS -p {"data":{"more":"é"}}"#)?;
        terminal.run(r#"kubectl patch configmap a -n NS --type json -p [{"op":"remove","path":"/data/key"}]"#)?;
        terminal.run("kubectl get configmap a b -n NS -o jsonpath={..data}")?;
        terminal.run("kubectl delete configmap a b -n NS")?;
        without_lines(terminal, &["diff ", "--- ", "+++ "]);
        Ok(())
    })
}

fn wait(world: &World) -> Result<()> {
    compare(
        world,
        &["deployment.apps/web condition met\n[exit 0]", "timed out waiting for the condition"],
        |terminal| {
            terminal
                .command("kubectl apply -n NS -f -")
                .run_with(PrivateCluster::deployment())?
                .ok()?;
            terminal.run(
                "kubectl wait -n NS deployment/web --for condition=Available --timeout 100s",
            )?;
            terminal.run("kubectl wait -n NS deployment/web --for condition=Never --timeout 3s")?;
            terminal
                .command("kubectl delete -n NS deployment/web --cascade=foreground --wait=false")
                .ok()?;
            terminal
                .command("kubectl wait -n NS deployment/web --for delete --timeout 100s")
                .ok()
                .map(drop)
        },
    )
}

fn api_errors_and_warnings(world: &World) -> Result<()> {
    let expected = [
        "(NotFound)",
        "(AlreadyExists)",
        "is invalid",
        "(BadRequest)",
        "(Forbidden)",
        "Warning: unknown field \"dta\"",
        "Warning: v1 Endpoints is deprecated",
    ];
    compare(world, &expected, |terminal| {
        terminal.run("kubectl get configmap missing -n NS")?;
        terminal.run("kubectl create namespace NS")?;
        terminal.run("kubectl get endpoints -n NS")?;
        terminal.run("kubectl get secrets -n NS --as nobody")?;
        terminal.run("kubectl get --raw /no/such/path")?;
        terminal.record(
            &mut terminal.command("kubectl create -n NS -f -"),
            &config_map("Bad_Name", "x"),
        )?;
        for validation in ["strict", "warn"] {
            let misspelt = config_map("a", "x").replace("\ndata:", "\ndta:");
            terminal.record(
                &mut terminal
                    .command(&format!("kubectl create -n NS --validate={validation} -f -")),
                &misspelt,
            )?;
        }
        Ok(())
    })
}

fn logs_follow(world: &World) -> Result<()> {
    compare(world, &["first\nsecond\n1\n", "\n20000\n[exit 0]"], |terminal| {
        terminal.start_pod("echo first; until [ -e /tmp/a ]; do sleep 0.1; done; echo second; until [ -e /tmp/b ]; do sleep 0.1; done; seq 20000; until [ -e /tmp/c ]; do sleep 0.1; done")?;
        let mut logs = terminal.command("kubectl logs -n NS pod -f").start()?;
        // Each line must arrive before the pod may print the next, so no line can have been buffered.
        for file in ["a", "b"] {
            terminal.note(&logs.line()?);
            terminal.command(&format!("kubectl exec -n NS pod -- touch /tmp/{file}")).ok()?;
        }
        // containerd may report an exit before it has written the last lines, and the kubelet then omits them.
        while !terminal.transcript.ends_with("\n20000\n") {
            terminal.note(&logs.line()?);
        }
        // The container may end before this command does.
        terminal.command("kubectl exec -n NS pod -- touch /tmp/c").run()?;
        let rest = logs.finish()?;
        terminal.note(&format!("{}{}[exit {}]", rest.stdout, rest.stderr, rest.code.unwrap()));
        Ok(())
    })
}

fn service_proxy(world: &World) -> Result<()> {
    compare(world, &["served\n[exit 0]\nserved\n[exit 0]", "(NotFound)"], |terminal| {
        terminal.start_pod("cd /tmp; echo served > index.html; exec httpd -f -p 8080")?;
        terminal.command("kubectl expose pod pod -n NS --port 8080").ok()?;
        // `--raw` drops a server's path, so this also shows that the token alone names the cluster.
        let proxy = "kubectl get --raw /api/v1/namespaces/NS/services/pod:8080/proxy";
        eventually("the Service has an endpoint", || terminal.command(&format!("{proxy}/")).ok())?;
        // The second path is redirected to the first, and the third gets the pod's own 404.
        ["/", "", "/missing"]
            .into_iter()
            .try_for_each(|path| terminal.run(&format!("{proxy}{path}")))
    })
}

fn helm_install_upgrade_and_rollback(world: &World) -> Result<()> {
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/chart");
    let expected = [
        "REVISION: 1",
        "hello 1[exit 0]",
        "REVISION: 2",
        "hi 1[exit 0]",
        "Rollback was a success",
        "release \"app\" uninstalled",
    ];
    compare(world, &expected, |terminal| {
        let state = "-ojsonpath={..env[0].value} {.status.updatedReplicas}";
        for (line, last) in [
            ("install app", chart),
            ("upgrade app --set greeting=hi", chart),
            ("rollback app", "1"),
        ] {
            terminal.record(
                terminal.command(&format!("helm {line}")).args([
                    last,
                    "--wait",
                    "--timeout",
                    "100s",
                    "-n",
                    &terminal.space,
                ]),
                "",
            )?;
            terminal
                .record(terminal.command("kubectl get deployment greeter -n NS").arg(state), "")?;
        }
        terminal.run("helm uninstall app -n NS --wait")?;
        without_lines(terminal, &["LAST DEPLOYED"]);
        ensure!(terminal.transcript.matches("[exit 0]").count() == 7, "{}", terminal.transcript);
        Ok(())
    })
}

fn python_client_watch(world: &World) -> Result<()> {
    let python = programs::python()?.join("python");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/watch.py");
    let expected = "a quiet watch gave []\nADDED seen {'key': 'one'}\nMODIFIED seen {'key': 'two'}\nDELETED seen {'key': 'two'}\nSome(0)";
    compare(world, &[expected], |terminal| {
        let mut watcher = terminal.env.command(&python).args([script, &terminal.space]).start()?;
        terminal.note(&watcher.line()?);
        change_watched_objects(terminal)?;
        let rest = watcher.finish()?;
        terminal.note(&format!("{}{}{:?}", rest.stdout, rest.stderr, rest.code));
        Ok(())
    })
}
