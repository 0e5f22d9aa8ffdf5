//! Prints results on stdout, and everything else on stderr.

use std::fmt::Display;
use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::sync::OnceLock;

use serde::Serialize;
use towline_addon::SecretTexts;
use towline_api::objects::Table;
use towline_api::printable;
use towline_runtime::Failure;

/// The values that were decrypted for this command.
static DECRYPTED: OnceLock<SecretTexts> = OnceLock::new();

/// Keeps these secrets out of all later notes and lines.
pub(crate) fn hide_from_now_on(secrets: SecretTexts) {
    let _ = DECRYPTED.set(secrets);
}

pub(crate) fn decrypted() -> SecretTexts {
    DECRYPTED.get().cloned().unwrap_or_default()
}

fn shown(line: &str) -> String {
    printable(
        &DECRYPTED.get().map_or_else(|| line.to_owned(), |secrets| secrets.hide_in(line)),
        4000,
    )
}

pub(crate) fn result(text: &str) -> Result<(), Failure> {
    more(text).map(drop)
}

/// Prints a part of a result, and returns whether anyone still reads it.
pub(crate) fn more(text: &str) -> Result<bool, Failure> {
    let mut stdout = std::io::stdout();
    is_still_read(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

/// Judges a write to stdout. A broken pipe is no failure, because a reader such as `head` has seen enough.
pub(crate) fn is_still_read(written: std::io::Result<()>) -> Result<bool, Failure> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::failed(format!("cannot write the result: {error}"))),
        Ok(()) => Ok(true),
    }
}

/// Prints a result that holds a credential. If stdout is a file, its mode is first set to 600.
pub(crate) fn secret(text: &str) -> Result<(), Failure> {
    protect_stdout();
    result(text)
}

/// Protects stdout as [`secret`] does, if the objects that are about to be printed include a Secret.
pub(crate) fn protect_secrets_in(objects: &[serde_json::Value]) {
    if objects.iter().any(|object| object["kind"] == "Secret") {
        protect_stdout();
    }
}

/// Prints objects as YAML that kubectl can apply.
pub(crate) fn manifests(objects: &[serde_json::Value]) -> Result<(), Failure> {
    protect_secrets_in(objects);
    result(
        &Vec::from_iter(objects.iter().map(towline_runtime::yaml::write_for_kubectl)).join("---\n"),
    )
}

/// Keeps others from reading stdout, if it is a file.
pub(crate) fn protect_stdout() {
    let protect = || {
        let file = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
        let found = file.metadata()?;
        let is_exposed = found.is_file() && found.permissions().mode() & 0o077 != 0;
        if is_exposed { file.set_permissions(Permissions::from_mode(0o600)) } else { Ok(()) }
    };
    if let Err(error) = protect() {
        warning(format_args!(
            "cannot keep others from reading the output, which holds a secret: {error}"
        ));
    }
}

pub(crate) fn note(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", shown(&line.to_string()));
}

pub(crate) fn warning(line: impl Display) {
    note(format_args!("warning: {line}"));
}

/// Prints lines as a result. They may hold untrusted text, so each is made printable first.
pub(crate) fn lines(lines: impl Iterator<Item = String>) -> Result<(), Failure> {
    result(&lines.map(|line| shown(&line) + "\n").collect::<String>())
}

pub(crate) fn json(value: &(impl Serialize + ?Sized)) -> Result<(), Failure> {
    let text = serde_json::to_string_pretty(value).map_err(Failure::failed)?;
    result(&format!("{}\n", towline_api::escape_controls_in_json(&text)))
}

/// Returns the string that a value, such as an enum's variant, is serialised as.
pub(crate) fn json_name(value: &impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

pub(crate) fn commas(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

#[derive(clap::Args)]
pub(crate) struct Format {
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: FormatName,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    Table,
    Json,
}

impl Format {
    pub(crate) fn list<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        titles: [&str; N],
        row: fn(&T) -> [String; N],
    ) -> Result<(), Failure> {
        if self.is_json() { json(items) } else { table(items, titles, row) }
    }

    pub(crate) fn is_json(&self) -> bool {
        matches!(self.output, FormatName::Json)
    }
}

pub(crate) fn table<T, const N: usize>(
    items: &[T],
    titles: [&str; N],
    row: fn(&T) -> [String; N],
) -> Result<(), Failure> {
    result(&Table::new(titles, items.iter().map(row)).to_string())
}
