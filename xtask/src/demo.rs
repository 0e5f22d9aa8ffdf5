//! `cargo xtask demo` runs a hub, an agent and a real cluster until Ctrl-C.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use towline_runtime::Signals;
use towline_testkit::{Agent, Cluster, Hub, KubeEnv, Run, programs};

use crate::cargo::build_debug_towline;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Use this cluster, and start no control plane. A ClusterRoleBinding is added until the end
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let own = args
        .kubeconfig
        .map(|file| file.canonicalize().with_context(|| format!("cannot read {}", file.display())))
        .transpose()?;
    let packages = if own.is_some() { programs::KUBECTL } else { programs::CONTROL_PLANE };
    let download = std::thread::spawn(|| programs::fetch(packages));
    let towline = build_debug_towline()?;
    download.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut signals = Signals::catch()?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut stop = std::pin::pin!(async {
            tokio::select! {
                () = signals.next() => {}
                _ = hangup.recv() => {}
            }
        });
        // In both branches the demo's future is dropped, which cleans up.
        let failure = tokio::select! {
            failure = demo(&towline, own.as_deref()) => failure,
            () = &mut stop => return Ok(()),
        };
        // Ctrl-C reaches the child processes too, and a child's exit may be noticed before the signal.
        tokio::time::timeout(Duration::from_millis(100), stop).await.or(failure)
    })?;
    eprintln!("\nStopped and cleaned up.");
    Ok(())
}

/// Runs the demo, and returns only if a part of it fails.
async fn demo(towline: &Path, own: Option<&Path>) -> Result<()> {
    let mut cluster = None;
    let kubeconfig = match own {
        Some(file) => file.to_owned(),
        None => {
            eprintln!(
                "Starting a control plane: etcd, kube-apiserver, controller manager, scheduler"
            );
            cluster.insert(Cluster::starting().await?).plane.admin_kubeconfig().to_owned()
        }
    };
    eprintln!("Starting a hub, and an agent that dials it");
    let mut hub = Hub::start(towline, &[])?;
    // The group is unique to this run, so that the demo's binding gives no other hub any right.
    let group = format!(
        "demo-{}",
        hub.cli("token list")
            .ok()?
            .lines()
            .last()
            .and_then(|row| row.split(' ').next())
            .context("no token")?
    );
    let mut binding = Binding::create(&kubeconfig, &group)?;
    binding.outlives_demo = own.is_some();
    let mut agent = connect(&hub, &kubeconfig)?;
    let env = hub.kube_env(&format!("demo --group {group}"))?;
    job(&hub, &mut agent, &env, &group)?;

    eprintln!(
        "\nIn another terminal, use the cluster through the tunnel. Ctrl-C here ends it all.\n"
    );
    println!("export KUBECONFIG={}", quoted(&env.kubeconfig()));
    println!("export TOWLINE_CONFIG={}", quoted(&hub.file("admin.yaml")));
    println!(
        "export PATH={}:{}:\"$PATH\"",
        quoted(&programs::folder()),
        quoted(towline.parent().unwrap_or(towline))
    );
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        cluster.iter().try_for_each(|cluster| cluster.plane.check())?;
        hub.process.check()?;
        agent.process.check()?;
    }
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Starts the agent. It inherits the user's environment, which credential plugins and proxies need.
fn connect(hub: &Hub, kubeconfig: &Path) -> Result<Agent> {
    let inherited: Vec<_> =
        std::env::vars().filter(|(name, _)| !name.starts_with("TOWLINE_")).collect();
    let exempt =
        std::env::var("NO_PROXY").or_else(|_| std::env::var("no_proxy")).unwrap_or_default()
            + ",127.0.0.1";
    let token = hub.add("demo")?;
    let mut variables: Vec<_> =
        inherited.iter().map(|(name, value)| (name.as_str(), value.as_ref())).collect();
    variables.extend([("TOWLINE_JOIN", token.as_ref()), ("NO_PROXY", exempt.as_ref())]);
    let mut agent = hub.agent(kubeconfig, &variables, &["--no-admin-binding"])?;
    hub.wait_with("demo", &mut agent)?;
    Ok(agent)
}

fn job(hub: &Hub, agent: &mut Agent, env: &KubeEnv, name: &str) -> Result<()> {
    towline_testkit::eventually("the binding holds", || {
        env.kubectl("auth can-i create configmaps").ok()
    })?;
    let show = |arguments: &str| {
        env.kubectl(arguments).ok().map(|said| eprint!("\n$ kubectl {arguments}\n{said}"))
    };
    show("auth whoami")?;
    show("get namespaces")?;
    show(&format!("create configmap {name} --from-literal through=towline"))?;

    let wait = format!(
        "wait configmap/{name} --for jsonpath={{.metadata.labels.state}}=ready --timeout 2m"
    );
    eprintln!("\n$ kubectl {wait} &");
    let waiting = env.kubectl(&wait).start()?;
    hub.metric_reaches(r#"streams{kind="followed"}"#, 1)?;
    eprintln!("\nKilling the agent with SIGKILL, under that wait, and starting another");
    agent.restart()?;
    hub.metric_reaches(r#"stream_resumes_total{result="resumed"}"#, 1)?;
    eprintln!("The hub has kept kubectl's watch open, and resumed it on the new agent");
    show(&format!("label configmap {name} state=ready"))?;
    let end = waiting.finish()?;
    ensure!(end.stderr.is_empty(), "the wait noticed: {}", end.stderr);
    eprint!("\nThe wait has ended, with nothing on stderr:\n{}", end.ok()?);
    show(&format!("delete configmap {name}"))
}

/// A ClusterRoleBinding that makes the demo's group a cluster administrator until this value is dropped.
struct Binding {
    kubeconfig: PathBuf,
    name: String,
    /// Whether the cluster outlives the demo. The demo's own cluster does not, so its binding needs no deletion.
    outlives_demo: bool,
}

impl Binding {
    fn create(kubeconfig: &Path, group: &str) -> Result<Self> {
        let kubeconfig = kubeconfig.to_owned();
        let name = format!("towline-{group}");
        eprintln!("Adding the ClusterRoleBinding {name}");
        kubectl(
            &kubeconfig,
            &format!(
                "create clusterrolebinding {name} --clusterrole cluster-admin --group towline:{group}"
            ),
        )?;
        Ok(Self { kubeconfig, name, outlives_demo: true })
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        if self.outlives_demo
            && let Err(error) =
                kubectl(&self.kubeconfig, &format!("delete clusterrolebinding {}", self.name))
        {
            eprintln!("The ClusterRoleBinding {} is left in the cluster: {error}", self.name);
        }
    }
}

fn kubectl(kubeconfig: &Path, arguments: &str) -> Result<()> {
    let mut kubectl = std::process::Command::new(programs::folder().join("kubectl"));
    let output = kubectl
        .args(arguments.split(' '))
        .args(["--request-timeout", "15s", "--kubeconfig"])
        .arg(kubeconfig)
        .run()?;
    ensure!(output.code == Some(0), "{}", output.stderr.trim());
    Ok(())
}
