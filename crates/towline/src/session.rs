//! `towline session`

use std::io::IsTerminal;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use towline_api::v1::{Recording, RecordingEnding, RecordingQuery};
use towline_api::{Period, RequestId};
use towline_client::Client;
use towline_recording::{CastEvent, Sanitizer};
use towline_runtime::{Failure, Signals};

use crate::flag_value::{FlagError, timestamp};
use crate::output::{self, Format};

const PLAY_HELP: &str = "\
If stdout is not a terminal, it gets the session's plain text at once. Escape sequences that could do more
than draw, such as those for the clipboard or the title, are left out.

Examples:
  towline session play ID --speed 4
  towline session play ID | grep DROP";

/// List and replay the recordings of exec, attach and debug sessions
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:\n  towline session list --user ann\n  towline session play ID")]
pub(crate) enum Command {
    /// List the recordings that you may replay; the latest is printed last
    #[command(after_help = "Example:\n  towline session list --cluster prod-eu --since 1d")]
    List(ListArgs),
    /// Replay a recording in this terminal
    #[command(after_help = PLAY_HELP)]
    Play(PlayArgs),
    /// Print a recording as an asciicast file, with every escape sequence that it holds
    #[command(after_help = "Example:\n  towline session export ID > shell.cast")]
    Export {
        /// The recording's id
        id: RequestId,
    },
}

#[derive(clap::Args)]
pub(crate) struct ListArgs {
    /// Only sessions that began since this time: a duration ago such as 2h, a date in UTC, or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = timestamp)]
    since: Option<Timestamp>,
    /// Only sessions that began up to this time
    #[arg(long, value_name = "WHEN", value_parser = timestamp)]
    until: Option<Timestamp>,
    /// Only sessions whose user or email address contains this text
    #[arg(long, value_name = "TEXT")]
    user: Option<String>,
    /// Only sessions in this cluster
    #[arg(long)]
    cluster: Option<String>,
    /// Only sessions in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only sessions in pods whose names start with this text
    #[arg(long, value_name = "TEXT")]
    pod: Option<String>,
    /// How many of the latest matching recordings to show
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    limit: u16,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub(crate) struct PlayArgs {
    /// The recording's id, from `towline session list` or from the audit log
    id: RequestId,
    /// How many times as fast as the session to play
    #[arg(long, value_name = "N", default_value = "1", value_parser = speed)]
    speed: f64,
    /// Shorten longer pauses to this time
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    idle_time_limit: Period,
}

fn speed(text: &str) -> Result<f64, FlagError> {
    text.parse().ok().filter(|speed| (0.1..=1000.0).contains(speed)).ok_or(FlagError::Speed)
}

fn ending(recording: &Recording) -> String {
    match (recording.ending, recording.exit_code) {
        (None, _) => "still open".to_owned(),
        (Some(RecordingEnding::Closed), Some(code)) => format!("exit code {code}"),
        (Some(ending), _) => ending.to_string(),
    }
}

fn row(recording: &Recording) -> [String; 8] {
    let Recording { actor, namespace, pod, container, .. } = recording;
    let acting_as =
        recording.acting_as.as_ref().map(|user| format!(" as {user}")).unwrap_or_default();
    [
        recording.id.to_string(),
        format!("{:.0}", recording.began),
        Period::rounded_between(recording.began, recording.updated).to_string(),
        actor.alias.clone().unwrap_or_else(|| output::commas(&actor.user)) + &acting_as,
        recording.cluster.to_string(),
        format!(
            "{namespace}/{pod}{}",
            container.as_ref().map(|name| format!(" ({name})")).unwrap_or_default()
        ),
        recording.program.clone().unwrap_or_else(|| "(attach)".to_owned()),
        ending(recording),
    ]
}

async fn list(hub: &Client, args: ListArgs) -> Result<(), Failure> {
    let ListArgs { since, until, user, cluster, namespace, pod, limit, format } = args;
    let mut found = hub
        .recordings(RecordingQuery {
            since,
            until,
            user,
            cluster,
            namespace,
            pod,
            limit: Some(limit),
        })
        .await?;
    found.recordings.reverse();
    format.list(
        &found.recordings,
        ["ID", "BEGAN", "TOOK", "WHO", "CLUSTER", "POD", "PROGRAM", "ENDING"],
        row,
    )?;
    if found.older.is_some() {
        output::note(format_args!(
            "These are the latest {limit}. For earlier ones, raise --limit or set --until."
        ));
    }
    Ok(())
}

/// Passes each stretch of a recording to `show`, until that returns false.
async fn read(
    hub: &Client,
    id: RequestId,
    mut show: impl AsyncFnMut(&str) -> Result<bool, Failure>,
) -> Result<Recording, Failure> {
    let mut from = 0;
    loop {
        let page = hub.replay(id, from).await?;
        if page.recording.parts == 0 {
            return Err(Failure::failed(format!(
                "nothing of session {id} is stored: {}",
                ending(&page.recording)
            )));
        }
        match (show(&page.text).await?, page.next) {
            (true, Some(next)) => from = next,
            _ => return Ok(page.recording),
        }
    }
}

async fn play(
    hub: &Client,
    PlayArgs { id, speed, idle_time_limit }: PlayArgs,
) -> Result<(), Failure> {
    let is_terminal = std::io::stdout().is_terminal();
    let mut sanitizer =
        if is_terminal { Sanitizer::for_terminal() } else { Sanitizer::for_transcript() };
    let mut signals = Signals::catch().map_err(Failure::failed)?;
    output::protect_stdout();
    let (mut played, mut due) = (0.0, None);
    let mut markers = Vec::new();
    let playing = read(hub, id, async |text| {
        for line in text.lines().filter(|line| !line.starts_with('{')) {
            let CastEvent { time, code, data } =
                serde_json::from_str(line).map_err(Failure::failed)?;
            if is_terminal {
                let pause = (time - std::mem::replace(&mut played, time))
                    .clamp(0.0, idle_time_limit.duration().as_secs_f64());
                let due = due.get_or_insert_with(Instant::now);
                *due += Duration::from_secs_f64(pause / speed);
                tokio::time::sleep_until(*due).await;
            }
            match code {
                'o' if !output::more(&sanitizer.filter(&data))? => return Ok(false),
                'm' => markers.push(format!("At {time:.0} s: {data}")),
                _ => {}
            }
        }
        Ok(true)
    });
    let outcome = tokio::select! {
        recording = playing => recording.map(Some),
        _ = signals.next() => Ok(None),
    };
    if is_terminal && due.is_some() {
        output::result(&format!("{}\r\n", Sanitizer::RESET))?;
    }
    markers.iter().for_each(output::note);
    if let Some(recording) = outcome? {
        let [_, began, took, who, cluster, pod, _, ending] = row(&recording);
        output::note(format_args!(
            "That was {who} in {pod} of cluster {cluster}, from {began} for {took}: {ending}."
        ));
    }
    Ok(())
}

pub(crate) async fn run(hub: &Client, command: Command) -> Result<(), Failure> {
    match command {
        Command::List(args) => list(hub, args).await,
        Command::Play(args) => play(hub, args).await,
        Command::Export { id } => {
            output::protect_stdout();
            read(hub, id, async |text| output::more(text)).await.map(drop)
        }
    }
}
