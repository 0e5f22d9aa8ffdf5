//! `towline diff`

use std::path::PathBuf;

use towline_addon::source::{Host, Loader};
use towline_api::objects::CommitId;
use towline_api::v1::{ClusterDiff, ClusterGroup, ClusterObjectDiff, DiffResult, HubObjectDiff};
use towline_api::{ObjectName, printable};
use towline_client::Client;
use towline_runtime::{Failure, FailureKind};

use crate::objects::note_manifest_errors;
use crate::output;

/// GitHub takes 65,536 characters in a comment. Past this many, the remaining diffs are left out.
const MAX_MARKDOWN_BYTES: usize = 60_000;
const MAX_LINE_CHARS: usize = 4000;
const MAX_NAMED_CLUSTERS: usize = 20;

/// Show what an apply would change on the hub and on each cluster; exit with 1 if it would change anything
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline diff -f addon.yaml\n  towline diff -f fleet/ --repository fleet\n  towline diff --repository fleet --commit $(git rev-parse HEAD) -o markdown > comment.md\n\nExit codes: 0 no change, 1 changes, 2 an apply would fail, 4 a cluster could not be compared"
)]
pub(crate) struct Args {
    /// A YAML or JSON file, a directory of such files, or - for stdin; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., required_unless_present = "commit")]
    files: Vec<PathBuf>,
    /// Also read the directories in a directory, except for those that are Addons' sources
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Take the files for the next commit of this Repository, so that deletions are shown too
    #[arg(long, value_name = "NAME")]
    repository: Option<ObjectName>,
    /// Make the hub read the Repository's files from this Git commit, given with all 40 digits
    #[arg(long, value_name = "ID", requires = "repository", conflicts_with = "files")]
    commit: Option<CommitId>,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Markdown,
    Json,
}

fn cluster_names(ClusterGroup { clusters, .. }: &ClusterGroup) -> String {
    let named = Vec::from_iter(clusters.iter().take(MAX_NAMED_CLUSTERS).map(ToString::to_string))
        .join(", ");
    match clusters.len().saturating_sub(MAX_NAMED_CLUSTERS) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// Returns a group's result in a few words of towline's own, and the lines that give the details.
fn describe(result: &ClusterDiff) -> (String, Vec<String>) {
    let lines = |ClusterObjectDiff { object, action, reason, diff }: &ClusterObjectDiff| {
        let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        Vec::from_iter(
            [format!("# {object} {action}{reason}")]
                .into_iter()
                .chain(diff.lines().map(str::to_owned)),
        )
    };
    match result {
        ClusterDiff::Compared { objects } if objects.is_empty() => {
            ("no change".to_owned(), Vec::new())
        }
        ClusterDiff::Compared { objects } => {
            let noun = if objects.len() == 1 { "object" } else { "objects" };
            let failure = if would_fail(result) { ", and it would fail" } else { "" };
            (format!("{} {noun}{failure}", objects.len()), objects.iter().flat_map(lines).collect())
        }
        ClusterDiff::Failed { message } => {
            ("it would fail".to_owned(), vec![format!("# {message}")])
        }
        ClusterDiff::Unknown { message } => {
            ("not compared".to_owned(), vec![format!("# {message}")])
        }
    }
}

fn would_fail(result: &ClusterDiff) -> bool {
    match result {
        ClusterDiff::Compared { objects } => objects.iter().any(|object| object.action == "failed"),
        other => matches!(other, ClusterDiff::Failed { .. }),
    }
}

fn text(result: &DiffResult) -> Vec<String> {
    let mut all = Vec::new();
    for HubObjectDiff { change, diff, groups } in &result.objects {
        all.push(format!("=== {change}"));
        all.extend(diff.lines().map(str::to_owned));
        for group in groups {
            let (summary, lines) = describe(&group.result);
            all.push(format!("=== {} on {}: {summary}", change.reference(), cluster_names(group)));
            all.extend(lines);
        }
    }
    all
}

/// Returns lines as a code block. Its fence is longer than any in the lines, so they stay text.
fn code_block(language: &str, lines: impl Iterator<Item = impl AsRef<str>>) -> String {
    let body: String = lines.map(|line| printable(line.as_ref(), MAX_LINE_CHARS) + "\n").collect();
    let longest = body.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    if body.is_empty() { body } else { format!("{fence}{language}\n{body}{fence}\n\n") }
}

fn markdown(result: &DiffResult) -> String {
    let mut page = if result.objects.is_empty() {
        "Nothing would change.\n\n".to_owned()
    } else {
        String::new()
    };
    page +=
        &code_block("text", result.warnings.iter().map(|warning| format!("warning: {warning}")));
    let fold = |page: &mut String, summary: &str, block: String| match block {
        block if block.is_empty() => page.extend([summary, "\n\n"]),
        block if page.len() + block.len() > MAX_MARKDOWN_BYTES => {
            page.extend([summary, " (too long for a comment; see `towline diff`)\n\n"])
        }
        block => page
            .push_str(&format!("<details><summary>{summary}</summary>\n\n{block}</details>\n\n")),
    };
    for HubObjectDiff { change, diff, groups } in &result.objects {
        page += &format!("### {change}\n\n");
        fold(&mut page, "On the hub", code_block("diff", diff.lines()));
        for group in groups {
            let (summary, lines) = describe(&group.result);
            fold(
                &mut page,
                &format!("On {}: {summary}", cluster_names(group)),
                code_block("diff", lines.iter()),
            );
        }
    }
    page
}

async fn compare(
    hub: &Client,
    Args { files, recursive, repository, commit, .. }: Args,
) -> Result<DiffResult, Failure> {
    if let Some((repository, commit)) = repository.clone().zip(commit) {
        return Ok(hub.diff_commit(repository, commit).await?);
    }
    let loader = Loader::local(Host::Upload, |warning| output::warning(warning))?;
    let documents = loader.read_objects(&files, recursive || repository.is_some())?;
    note_manifest_errors(hub.diff(&documents, repository).await)
}

pub(crate) async fn run(hub: &Client, args: Args) -> Result<(), Failure> {
    let format = args.output;
    // The exit code 1 says that there are changes, so no error may end with it.
    let result = compare(hub, args).await.map_err(|failure| match failure.kind {
        FailureKind::Failed => Failure { kind: FailureKind::Access, ..failure },
        _ => failure,
    })?;
    match format {
        Format::Text => output::lines(text(&result).into_iter())?,
        Format::Markdown => output::result(&markdown(&result))?,
        Format::Json => output::json(&result)?,
    }
    result.warnings.iter().for_each(output::warning);
    let groups = || result.objects.iter().flat_map(|object| &object.groups);
    let failing = groups().find(|group| would_fail(&group.result));
    let unknown = groups().find(|group| matches!(group.result, ClusterDiff::Unknown { .. }));
    match (failing, unknown) {
        (Some(group), _) => {
            Err(Failure::input(format!("an apply would fail on {}", cluster_names(group))))
        }
        (None, Some(group)) => Err(Failure::access(format!(
            "the diff is not whole, since it lacks {}",
            cluster_names(group)
        ))),
        (None, None) if result.objects.is_empty() => Ok(()),
        (None, None) => Err(Failure::failed("")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_code_block() {
        assert_eq!(
            code_block("diff", ["+```", "+````\x1b"].iter()),
            "`````diff\n+```\n+````\\u{1b}\n`````\n\n"
        );
    }
}
