//! Prints what an installation changes, or with `--dry-run` the objects that it would apply.

use towline_addon::{Action, ApplyEvent};
use towline_install::Installer;
use towline_runtime::{Failure, yaml};

use super::flags::SharedArgs;
use crate::addon::print_event;
use crate::output;

/// The largest object that a client-side `kubectl apply` is sure to accept. kubectl copies the object into
/// an annotation, which holds 256 KiB, and JSON's escapes need some of that.
const MAX_CLIENT_SIDE_BYTES: usize = 200 << 10;

/// Prints a change on stdout, and any other event on stderr.
pub(crate) fn print_change(event: ApplyEvent) {
    match event {
        ApplyEvent::Change(change) if change.action == Action::Unchanged => {}
        ApplyEvent::Change(change) => {
            let line = match change.action {
                Action::Kept => format!(
                    "{} kept: it is data, which goes only with --delete-data",
                    change.object
                ),
                Action::Deleted => format!("{} deleted", change.object),
                _ => change.to_string(),
            };
            // A closed stdout must not stop an installation half way.
            let _ = output::lines([line].into_iter());
        }
        other => print_event(other),
    }
}

pub(super) async fn dry_run<R: Installer>(
    installer: &R,
    SharedArgs { location, .. }: &SharedArgs,
) -> Result<(), Failure> {
    let objects = installer
        .render(location.namespace.clone(), location.find_installation(R::PART).await?.as_ref())
        .await?;
    if objects.iter().any(|object| yaml::write_for_kubectl(object).len() > MAX_CLIENT_SIDE_BYTES) {
        output::warning("an object is too large for a plain kubectl apply; add --server-side");
    }
    output::manifests(&objects)
}

pub(super) fn domain_line(domain: Option<&towline_kube::ClusterDomain>) -> Option<String> {
    domain.map(|domain| format!("The cluster's domain is {domain}."))
}
