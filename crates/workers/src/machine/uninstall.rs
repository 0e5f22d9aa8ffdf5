//! Stops this machine's node with its pods, and deletes what its record proves to be the node's.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use towline_api::objects::DefaultAddons;
use towline_api::{ClusterId, NodeName};
use towline_runtime::Failure;

use super::layout::{
    self, CONTAINERD_UNIT, DATA, KUBELET_UNIT, PROGRAM_ROOT, STATE, UNITS, WORKER_UNIT,
};
use super::record::{self, LOST_AND_FOUND, Record, is_vacant, lock};
use super::system::{entries, io_failure, remove, run, systemctl};
use super::{Progress, firewall};

/// Where the CNI library keeps a file for each sandbox, whichever runtime has made the sandbox.
const CNI_RESULTS: &str = "/var/lib/cni/results";

/// The flags of `towline node uninstall`.
pub struct UninstallOptions {
    /// Whether the data of the storage addon's volumes may be deleted.
    pub delete_volumes: bool,
    /// Leaves the machine alone unless it is a node of the plane with this id.
    pub plane_id: Option<ClusterId>,
}

/// Decodes a path in `/proc/self/mountinfo`, where some bytes are a backslash and three octal digits.
fn unescape(field: &str) -> PathBuf {
    let mut parts = field.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3).unwrap_or(("", part));
        bytes.extend(u8::from_str_radix(digits, 8));
        bytes.extend(rest.as_bytes());
    }
    OsString::from_vec(bytes).into()
}

/// Lists the mount points below these directories, the latest first. A directory that is itself a mount
/// point is the administrator's disk, and is not listed.
fn mounts_below(folders: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let file = "/proc/self/mountinfo";
    let table = std::fs::read(file).map_err(io_failure("read", file))?;
    let folders: Vec<_> = folders.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    let is_below =
        |point: &PathBuf| folders.iter().any(|folder| point != folder && point.starts_with(folder));
    let table = String::from_utf8_lossy(&table);
    let points = table.lines().rev().filter_map(|line| line.split(' ').nth(4)).map(unescape);
    Ok(points.filter(is_below).collect())
}

/// Fails if a mount is left, since deleting the directory would then delete a volume's data.
fn unmount_below(folders: &[PathBuf]) -> Result<(), Failure> {
    for point in mounts_below(folders)? {
        // A mount that has propagated goes away with its twin, so only the second list counts.
        let _ = run("umount", &["--lazy", &point.to_string_lossy()]);
    }
    match mounts_below(folders)?.first() {
        None => Ok(()),
        Some(point) => Err(Failure::failed(format!(
            "cannot unmount {}; unmount it, and run this again",
            point.display()
        ))),
    }
}

/// Deletes the files in [`CNI_RESULTS`] of one sandbox. Their names are `NETWORK-SANDBOX-INTERFACE`.
fn remove_cni_results(sandbox: &str) -> Result<(), Failure> {
    let infix = format!("-{sandbox}-");
    let files = entries(CNI_RESULTS).into_iter();
    files.filter(|file| file.to_string_lossy().contains(&infix)).try_for_each(remove)
}

/// Kills every container of the node's own containerd, and then containerd with its shims.
fn stop_containers() -> Result<(), Failure> {
    let root = format!("{STATE}/runc/k8s.io");
    for container in entries(&root) {
        let id = container.file_name().unwrap_or_default().to_string_lossy();
        run(layout::program("runc"), &["--root", &root, "delete", "--force", &id])?;
        remove_cni_results(&id)?;
    }
    // This fails if the unit has no process.
    let _ = run("systemctl", &["kill", "--signal=KILL", CONTAINERD_UNIT]);
    Ok(())
}

fn stop(unit: &str) -> Result<(), Failure> {
    match layout::unit_file(unit).exists() {
        true => run("systemctl", &["disable", "--now", unit]).map(drop),
        false => Ok(()),
    }
}

fn remove_network() -> Result<(), Failure> {
    if Path::new(DefaultAddons::NETWORK_STATE).exists() {
        for device in [DefaultAddons::BRIDGE, DefaultAddons::VXLAN_DEVICE] {
            // The device may never have been made.
            let _ = run("ip", &["link", "delete", device]);
        }
    }
    // runc does not know the sandboxes from before a power cut, but their files name the addon's network.
    for file in entries(CNI_RESULTS) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let sandbox = name.strip_prefix("towline-").and_then(|rest| rest.strip_suffix("-eth0"));
        sandbox.map_or(Ok(()), remove_cni_results)?;
    }
    remove(DefaultAddons::CNI_CONFIG)?;
    remove(DefaultAddons::NETWORK_STATE)?;
    firewall::remove_rules()
}

/// Deletes a file, or a directory with its content. A mount point or a link to another disk is only emptied.
fn remove_or_empty(path: &Path) -> Result<(), Failure> {
    if !path.is_dir() {
        return remove(path);
    }
    entries(path)
        .into_iter()
        .filter(|entry| !entry.ends_with(LOST_AND_FOUND))
        .try_for_each(remove)?;
    let _ = std::fs::remove_dir(path);
    Ok(())
}

/// Cleans this machine. Returns the name of the node that it was, or `None` if there was nothing to do.
pub fn uninstall(
    options: &UninstallOptions,
    progress: Progress<'_>,
) -> Result<Option<NodeName>, Failure> {
    let _lock = lock()?;
    let is_meant = |record: &Record| options.plane_id.is_none_or(|id| id == record.plane_id);
    let Some(record) = Record::read()?.filter(is_meant) else { return Ok(None) };
    let volumes = DefaultAddons::VOLUMES;
    if record.owns(volumes) && !is_vacant(Path::new(volumes)) && !options.delete_volumes {
        // A pool knows this refusal by its exit code.
        return Err(Failure::input(format!(
            "{volumes} holds the data of claims; move it away, or pass --delete-volumes"
        )));
    }
    progress("stopping the node and its pods");
    // If containerd has ever started, so may the kubelet and its pods have.
    let has_run = layout::data_file("containerd").exists();
    stop(WORKER_UNIT)?;
    stop(KUBELET_UNIT)?;
    stop_containers()?;
    stop(CONTAINERD_UNIT)?;
    let mut paths = Vec::from_iter(record.owned.iter().cloned());
    paths.extend([STATE, PROGRAM_ROOT].map(PathBuf::from));
    unmount_below(&[&paths[..], &[DATA.into()]].concat())?;
    if has_run {
        remove_network()?;
        // The kubelet has made this slice for its pods, unless it never started.
        let _ = systemctl("stop", &["kubepods.slice"]);
    }
    progress("deleting the node's files");
    UNITS.into_iter().try_for_each(|unit| remove(layout::unit_file(unit)))?;
    systemctl("daemon-reload", &[])?;
    paths.iter().try_for_each(|path| remove_or_empty(path))?;
    // The record goes last, so that an interrupted run can be repeated.
    let others = entries(DATA).into_iter().filter(|path| !path.ends_with(record::FILE));
    others.into_iter().try_for_each(remove)?;
    remove_or_empty(Path::new(DATA))?;
    Ok(Some(record.node))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_may_hold_spaces_and_backslashes() {
        assert_eq!(unescape(r"/var/a\040b\134040"), Path::new(r"/var/a b\040"));
    }
}
