//! What operators usually mean by the words of a condition's type, or of a phase.

/// The meaning of a name such as `ReconcileError` or `Cluster in healthy state`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    /// The object works, or has done its work.
    Good,
    /// The object has passed an early step, which alone does not make it ready.
    Step,
    /// The operator is still changing the object.
    Busy,
    Bad,
    Paused,
    Deleting,
}

const GOOD: &str = "accepted active admitted applied attached available bound complete completed configured \
    connected current deployed done enforced established finished green healthy installed issued ok online \
    operational passed programmed provisioned ready reconciled resolved running serving stable succeeded success \
    successful successfully synced synchronized uptodate valid validated";
const STEP: &str = "approved created initialized scheduled started submitted";
const BUSY: &str = "applying bootstrapping building configuring creating deploying executing initializing \
    inprogress installing issuing migrating modifying new pending preparing processing progressing promoting \
    provisioning queued reconciling recovering remediating resizing restarting restoring retrying rolling \
    starting syncing updating upgrading wait waiting";
const BAD: &str = "aborted abnormal blocked broken canceled cancelled conflict conflicted crash degraded denied \
    disconnected error errored errors expired fail failed failing failure failures faulted invalid lost missing \
    offline outdated outofsync partially recoverable red rejected stalled stuck terminal timeout unable unavailable \
    unhealthy unreachable unready unschedulable unsuccessful yellow";
const PAUSED: &str = "hibernated paused stopped suspended";
const DELETING: &str = "deleted deleting terminating";

/// Splits a name into lower-case words, at capitals and at every character that is not a letter.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if letter.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
        previous = letter;
    }
    let joined = spaced
        .replace("up to date", "uptodate")
        .replace("in progress", "inprogress")
        .replace("out of sync", "outofsync")
        .replace("in sync", "synced")
        .replace("scaling up", "resizing")
        .replace("scaling down", "resizing");
    joined.split_whitespace().map(str::to_owned).collect()
}

impl Meaning {
    /// Returns the meaning of the name's most severe word, or `None` if the name has no known word.
    pub(super) fn of(name: &str) -> Option<Self> {
        let words = words(name);
        let has = |list: &str| list.split(' ').any(|known| words.iter().any(|word| word == known));
        let ends_well = words.last().is_some_and(|last| GOOD.split(' ').any(|good| good == last));
        let meaning = match () {
            () if has(BAD) => Self::Bad,
            () if has(DELETING) => Self::Deleting,
            () if has(PAUSED) => Self::Paused,
            // `ProvisioningSucceeded` is over, and `WaitingForReady` is not.
            () if has(BUSY) && (!ends_well || has("wait waiting pending")) => Self::Busy,
            () if has(GOOD) => Self::Good,
            () if has(STEP) => Self::Step,
            () => return None,
        };
        Some(match meaning {
            _ if !has("no not") => meaning,
            Self::Good | Self::Step => Self::Bad,
            _ => Self::Step,
        })
    }
}

/// Whether a condition's reason says that its feature is not in use, so that being false is no fault.
pub(super) fn is_not_in_use(reason: &str) -> bool {
    let reason = words(reason).concat();
    ["disabled", "notenabled", "notrequired", "notneeded", "notapplicable", "skipped", "unused"]
        .iter()
        .any(|phrase| reason.contains(phrase))
}

/// Whether objects of this kind do a piece of work, and are ready only once that has ended.
pub(super) fn runs_to_completion(kind: &str) -> bool {
    ["Job", "Run", "Workflow", "Backup", "Restore", "Migration", "Build"]
        .iter()
        .any(|end| kind.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_what_its_gravest_word_does() {
        for (name, meaning) in [
            ("Cluster in healthy state", Some(Meaning::Good)),
            ("ACK.ResourceSynced", Some(Meaning::Good)),
            ("ProvisioningSucceeded", Some(Meaning::Good)),
            ("WaitingForReady", Some(Meaning::Busy)),
            ("UPGRADE_IN_PROGRESS", Some(Meaning::Busy)),
            ("NotReady", Some(Meaning::Bad)),
            ("PartiallyReady", Some(Meaning::Bad)),
            ("NoErrors", Some(Meaning::Step)),
            ("ReconciliationPaused", Some(Meaning::Paused)),
            ("Inactive", None),
        ] {
            assert_eq!(Meaning::of(name), meaning, "{name}");
        }
    }
}
