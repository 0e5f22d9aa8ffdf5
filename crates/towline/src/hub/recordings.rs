//! The hub's flags for recorded sessions.

use clap::value_parser;
use towline_api::Period;
use towline_hub::{RecordedSessions, RecordingOptions};

use crate::flag_value::retention;

#[derive(clap::Args)]
#[command(next_help_heading = "Recorded sessions")]
pub(super) struct RecordingArgs {
    /// Which exec and attach sessions to record, besides those whose Grant has requireRecording
    #[arg(
        long,
        env = "TOWLINE_RECORD_SESSIONS",
        value_name = "WHICH",
        default_value = "interactive"
    )]
    record_sessions: Which,
    /// Where to store recordings: a directory, or s3://BUCKET/PREFIX with the AWS_* variables [default:
    /// DIR/recordings, or the database with --database]
    #[arg(long, env = "TOWLINE_RECORDINGS", value_name = "PLACE", hide_env_values = true)]
    recordings: Option<String>,
    /// How long a recording is kept after its session has ended
    #[arg(long, env = "TOWLINE_RECORDING_RETENTION", value_name = "DURATION", default_value = "30d", value_parser = retention)]
    recording_retention: Period,
    /// The total size of recordings at which new recorded sessions are refused
    #[arg(long, env = "TOWLINE_RECORDING_MAX_MIB", value_name = "MIB", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    recording_max_mib: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Which {
    /// No others
    None,
    /// Those that have a terminal
    Interactive,
    /// Every one
    All,
}

impl From<RecordingArgs> for RecordingOptions {
    fn from(args: RecordingArgs) -> Self {
        Self {
            sessions: match args.record_sessions {
                Which::None => RecordedSessions::None,
                Which::Interactive => RecordedSessions::Interactive,
                Which::All => RecordedSessions::All,
            },
            location: args.recordings,
            retention: args.recording_retention,
            stored_bytes: i64::from(args.recording_max_mib) << 20,
        }
    }
}
