//! `towline hub backup` and `towline hub restore`

use std::fs::File;
use std::io::{IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use towline_hub::backup::{self, Summary};
use towline_runtime::log::{self, Format, Level};
use towline_runtime::{Failure, files};

use crate::executor;
use crate::output;
use crate::storage::{StorageArgs, secret_from};

/// The largest backup that is read. It is about ten times the size of a hub with the most clusters and
/// tokens.
const MAX_BYTES: u64 = 1 << 30;

const BACKUP_HELP: &str = "\
Examples:
  towline hub backup --data-dir hub --passphrase-file passphrase hub.backup

  # For replicas, with TOWLINE_DATABASE set as it is for them
  towline hub backup --data-dir hub --secret-file secret --passphrase-file passphrase hub.backup

Environment:
  TOWLINE_PASSPHRASE   the passphrase itself, in place of --passphrase-file";

const RESTORE_HELP: &str = "\
Examples:
  towline hub restore --data-dir new --passphrase-file passphrase hub.backup

  # Onto PostgreSQL, for replicas
  TOWLINE_DATABASE=postgres://towline:PASSWORD@db/towline \\
    towline hub restore --data-dir new --passphrase-file passphrase hub.backup

Environment:
  TOWLINE_PASSPHRASE   the passphrase itself, in place of --passphrase-file";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Back up the hub's CA, clusters, tokens and objects to one encrypted file; the hub may be running or
    /// stopped
    #[command(after_help = BACKUP_HELP)]
    Backup(BackupArgs),
    /// Restore a backup into an empty data directory or an empty database
    #[command(after_help = RESTORE_HELP)]
    Restore(BackupArgs),
}

#[derive(clap::Args)]
pub(crate) struct BackupArgs {
    /// The backup file, or - for stdout (backup) or stdin (restore)
    file: PathBuf,
    #[command(flatten)]
    storage: StorageArgs,
    /// A file with the backup's passphrase, which is one line of at least 16 characters [default: the
    /// value of TOWLINE_PASSPHRASE]
    #[arg(long, env = "TOWLINE_PASSPHRASE_FILE", value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

fn read(file: &Path) -> std::io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if file == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(file)?) };
    let mut bytes = Vec::new();
    if source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
        return Err(std::io::Error::other("it is larger than 1 GiB"));
    }
    Ok(bytes)
}

/// Refuses to write a backup to a terminal, or over a file that is not a backup. A mistyped path must not
/// replace the CA's key or the passphrase.
fn check_replaceable(file: &Path) -> Result<(), Failure> {
    let mut start = Vec::new();
    let is_other = file.metadata().is_ok_and(|found| !found.is_file())
        || File::open(file)
            .and_then(|found| found.take(64).read_to_end(&mut start))
            .is_ok_and(|count| count > 0 && !backup::is_backup(&start));
    match file == "-" {
        true if std::io::stdout().is_terminal() => {
            Err(Failure::input("a backup is not text; name a file, or redirect it"))
        }
        false if is_other => Err(Failure::input(format!(
            "{} exists and is not a backup; name another file, or - for stdout",
            file.display()
        ))),
        _ => Ok(()),
    }
}

fn write(file: &Path, sealed: &[u8]) -> Result<(), Failure> {
    if file != "-" {
        return Ok(files::write_private(file, sealed)?);
    }
    let mut stdout = std::io::stdout();
    let written = stdout.write_all(sealed).and_then(|()| stdout.flush());
    written.map_err(|error| Failure::failed(format!("cannot write the backup: {error}")))
}

fn contents(Summary { clusters, tokens, objects, .. }: &Summary) -> String {
    let counted =
        |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    format!(
        "the CA, {}, {} and {}",
        counted(*clusters, "cluster"),
        counted(*tokens, "token"),
        counted(*objects, "object")
    )
}

pub(crate) fn run(command: Command) -> Result<(), Failure> {
    let is_backup = matches!(command, Command::Backup(_));
    let (Command::Backup(args) | Command::Restore(args)) = command;
    log::init(Level::WARN, Format::Text);
    args.storage.warning().iter().for_each(output::note);
    let passphrase = secret_from::<towline_pki::Passphrase>("--passphrase-file", args.passphrase_file.as_deref(), "TOWLINE_PASSPHRASE")?.ok_or_else(|| {
        Failure::input("a backup holds the CA's key, so it has a passphrase: give --passphrase-file, or set TOWLINE_PASSPHRASE")
    })?;
    let storage = args.storage.read()?;
    let file = &args.file;
    let name = args.file.display().to_string();
    executor::on_one_thread(async {
        if is_backup {
            check_replaceable(file)?;
            let (sealed, summary) = backup::back_up(&storage, &passphrase).await?;
            write(file, &sealed)?;
            output::note(format_args!(
                "Backed up {} from {}.",
                contents(&summary),
                summary.database
            ));
        } else {
            let sealed = read(file)
                .map_err(|error| Failure::input(format!("cannot read {name}: {error}")))?;
            let summary = backup::restore(&storage, &passphrase, &name, &sealed).await?;
            output::note(format_args!(
                "Restored {} to {}, as of {:.0}.",
                contents(&summary),
                summary.database,
                summary.made
            ));
            output::note(
                "Start the hub under its earlier --url, and revoke again any token or grant that was removed since.",
            );
        }
        Ok(())
    })
}
