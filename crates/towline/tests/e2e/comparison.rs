//! Runs a scenario directly and through the hub, and compares everything that the user saw.

use std::fmt::Write;
use std::process::Command;

use anyhow::Result;
use towline_testkit::{KubeEnv, Run};

use crate::{World, assert_says, namespace};

/// A user's session with the cluster, either direct or through the hub, and the transcript of its output.
pub(crate) struct Terminal<'a> {
    pub(crate) env: &'a KubeEnv,
    pub(crate) space: String,
    pub(crate) transcript: String,
    /// The environment variables that are set for every command.
    pub(crate) variables: &'a [(&'a str, &'a str)],
}

impl Terminal<'_> {
    /// Builds a command from `line`, which is split at spaces. `NS` in it stands for the terminal's namespace.
    pub(crate) fn command(&self, line: &str) -> Command {
        let line = line.replace("NS", &self.space);
        let mut words = line.split_whitespace();
        let mut command = self.env.command(words.next().unwrap());
        command.args(words).envs(self.variables.iter().copied());
        command
    }

    pub(crate) fn note(&mut self, text: &str) {
        self.transcript.push_str(&text.replace(&self.space, "NS"));
    }

    pub(crate) fn record(&mut self, command: &mut Command, input: &str) -> Result<()> {
        let output = command.run_with(input)?;
        self.note(&output.stdout);
        self.note(&output.stderr);
        Ok(writeln!(self.transcript, "[exit {:?}]", output.code.unwrap_or(-1))?)
    }

    pub(crate) fn run(&mut self, line: &str) -> Result<()> {
        self.record(&mut self.command(line), "")
    }

    /// Starts a pod named `pod` that runs `script`, and waits until it is ready.
    pub(crate) fn start_pod(&self, script: &str) -> Result<()> {
        let spec = r#"{"spec":{"terminationGracePeriodSeconds":0}}"#;
        self.command(&format!("kubectl run pod -n NS --image busybox:local --restart Never --stdin --attach=false --overrides {spec} -- -c")).arg(script).ok()?;
        self.command("kubectl wait -n NS pod/pod --for condition=Ready --timeout 100s")
            .ok()
            .map(drop)
    }
}

pub(crate) fn compare(
    world: &World,
    expected: &[&str],
    scenario: impl Fn(&mut Terminal<'_>) -> Result<()>,
) -> Result<()> {
    compare_with(world, &[], expected, scenario).map(drop)
}

/// Runs `scenario` directly and through the hub, each time in a new namespace, and compares the transcripts.
/// Every text in `expected` must be in the transcript, so that two equal failures do not pass. Returns the
/// namespace of the run through the hub.
pub(crate) fn compare_with(
    world: &World,
    variables: &[(&str, &str)],
    expected: &[&str],
    scenario: impl Fn(&mut Terminal<'_>) -> Result<()>,
) -> Result<String> {
    let private_cluster = world.site()?;
    let play = |env| {
        let mut terminal =
            Terminal { env, space: namespace(env)?, transcript: String::new(), variables };
        scenario(&mut terminal)?;
        private_cluster
            .single_node
            .cluster
            .direct
            .kubectl(&format!("delete deployments,pods --all --wait=false -n {}", terminal.space))
            .ok()?;
        anyhow::Ok(terminal)
    };
    let direct = play(&private_cluster.single_node.cluster.direct)?;
    let tunnelled = play(&private_cluster.tunnelled)?;
    let [ours, theirs] = [&tunnelled, &direct].map(|it| Vec::from_iter(it.transcript.split('\n')));
    let equal = ours.iter().zip(&theirs).take_while(|(ours, theirs)| ours == theirs).count();
    let excerpt =
        |lines: &[&str]| lines[equal.saturating_sub(3)..lines.len().min(equal + 10)].join("\n");
    assert!(
        ours == theirs,
        "the transcripts differ from line {}\ndirectly:\n{}\nthrough the hub:\n{}",
        equal + 1,
        excerpt(&theirs),
        excerpt(&ours)
    );
    expected.iter().for_each(|text| assert_says(&direct.transcript, text));
    Ok(tunnelled.space)
}
