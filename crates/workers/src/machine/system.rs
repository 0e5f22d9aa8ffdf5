//! Runs the machine's own programs, and changes its files.

use std::io::{self, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use towline_api::printable;
use towline_runtime::Failure;

/// `sudo` and `sshd` may leave these out of `PATH`.
pub(super) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) fn require_root() -> Result<(), Failure> {
    match rustix::process::geteuid().is_root() {
        true => Ok(()),
        false => Err(Failure::input("this needs root; run it with sudo")),
    }
}

pub(super) fn io_failure(verb: &str, path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::failed(format!("cannot {verb} {}: {error}", path.as_ref().display()))
}

pub(super) fn find_program(name: &str) -> Option<PathBuf> {
    let own = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&own).chain(std::env::split_paths(SYSTEM_PATH));
    folders.map(|folder| folder.join(name)).find(|path| path.is_absolute() && path.is_file())
}

/// Runs a program with this standard input, and returns its output. `program` is a name or an absolute path.
pub(super) fn run_with(
    program: impl AsRef<Path>,
    arguments: &[&str],
    input: &str,
) -> Result<String, Failure> {
    let name = program.as_ref().to_string_lossy();
    let run = || {
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        let path = find_program(&name).ok_or(io::ErrorKind::NotFound)?;
        Command::new(path).args(arguments).stdin(stdin).output()
    };
    let output = run().map_err(io_failure("run", &*name))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = printable(String::from_utf8_lossy(&output.stderr).trim(), 500);
    Err(Failure::failed(format!("{name} {} has failed: {said}", arguments.join(" "))))
}

pub(super) fn run(program: impl AsRef<Path>, arguments: &[&str]) -> Result<String, Failure> {
    run_with(program, arguments, "")
}

pub(super) fn systemctl(verb: &str, units: &[&str]) -> Result<(), Failure> {
    run("systemctl", &[&[verb], units].concat()).map(drop)
}

/// Atomically replaces `path` with an executable file, which also works while the old program runs.
pub(super) fn write_program(path: &Path, mut content: impl io::Read) -> Result<(), Failure> {
    let mut write = || {
        let folder = path.parent().unwrap_or(Path::new("/"));
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        io::copy(&mut content, file.as_file_mut())?;
        file.as_file().set_permissions(PermissionsExt::from_mode(0o755))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(io_failure("write", path))
}

pub(super) fn copy_program(from: &Path, to: &Path) -> Result<(), Failure> {
    write_program(to, std::fs::File::open(from).map_err(io_failure("read", from))?)
}

/// Deletes a file, a link or a directory tree, if it exists.
pub(super) fn remove(path: impl AsRef<Path>) -> Result<(), Failure> {
    let path = path.as_ref();
    match path.symlink_metadata() {
        Err(_) => Ok(()),
        Ok(found) if found.is_dir() => std::fs::remove_dir_all(path),
        Ok(_) => std::fs::remove_file(path),
    }
    .map_err(io_failure("delete", path))
}

/// Lists the paths in a directory, in order. A missing directory has none.
pub(super) fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let listed = folder.as_ref().read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = listed.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
