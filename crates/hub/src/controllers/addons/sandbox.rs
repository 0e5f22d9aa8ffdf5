//! Rendering an addon in a process of its own. A template's steps can be counted, but only the
//! kernel can limit the memory of a template or of helm.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::process::Stdio;

use futures_util::future::LocalBoxFuture;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use towline_addon::render::RenderStep;
use towline_addon::source::{hub_program, missing_on_hub};
use towline_addon::{Audience, Manifest, RenderInput, Renderer};
use towline_runtime::Failure;

use crate::executable::own_binary;
use crate::limits;

/// What is wrong with a source. The renderer sends this to the hub, which is the same binary.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
enum RenderError {
    #[error("rendering takes over {} MiB of memory, which is the limit", limits::RENDER_MIB)]
    OutOfMemory,
    #[error("{message}{}", excerpt.iter().flat_map(|line| [" ", line]).collect::<String>())]
    Invalid { message: String, excerpt: Vec<String> },
}

type Rendered = Result<Vec<Value>, RenderError>;

/// Runs the renderer process that the hub starts. It reads a [`RenderInput`] and a [`RenderStep`] from stdin,
/// and writes the objects or the error to stdout.
pub fn render_for_hub() -> Result<(), Failure> {
    towline_runtime::limit_memory(limits::RENDER_MIB << 20).map_err(Failure::failed)?;
    let mut request = Vec::new();
    std::io::stdin().read_to_end(&mut request).map_err(Failure::failed)?;
    let (input, step): (RenderInput, RenderStep) =
        serde_json::from_slice(&request).map_err(|_| Failure::input("only a hub runs this"))?;
    let input = RenderInput { audience: Audience::AddonObject, ..input };
    let rendered: Rendered = match input.render(step, &|_| ()) {
        Ok(all) => Ok(all.into_iter().map(|manifest| manifest.value).collect()),
        Err(failure) if failure.excerpt.iter().any(|line| line.contains("out of memory")) => {
            Err(RenderError::OutOfMemory)
        }
        Err(Failure { message, excerpt, .. }) => Err(RenderError::Invalid { message, excerpt }),
    };
    std::io::stdout()
        .write_all(&serde_json::to_vec(&rendered).map_err(Failure::failed)?)
        .map_err(Failure::failed)
}

/// Returns the folder that holds helm: that of the hub's binary, or else the first on `PATH`.
pub(super) fn helm_folder() -> Result<OsString, Failure> {
    let folder = hub_program("helm").and_then(|helm| Some(helm.parent()?.into()));
    folder.ok_or_else(|| missing_on_hub("helm"))
}

/// Kills a renderer and the helm that it has started when dropped, unless the process id was cleared first.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Runs renderer processes, and limits how many run at once.
pub(super) struct Sandbox(Semaphore);

impl Renderer for Sandbox {
    fn render<'a>(
        &'a self,
        input: &'a RenderInput,
        step: RenderStep,
    ) -> LocalBoxFuture<'a, Result<Vec<Manifest>, Failure>> {
        Box::pin(self.run(input, step))
    }
}

impl Sandbox {
    pub(super) fn new() -> Self {
        Self(Semaphore::new(limits::RENDERS))
    }

    /// Runs one step of a render. An error in the source, or an exceeded limit, is a failure of the
    /// kind `Input`.
    pub(super) async fn run(
        &self,
        input: &RenderInput,
        step: RenderStep,
    ) -> Result<Vec<Manifest>, Failure> {
        let _permit = self.0.acquire().await;
        let cannot = |error| Failure::failed(format!("the hub cannot start its renderer: {error}"));
        let mut command = Command::new(own_binary().map_err(cannot)?);
        command.args(["addon", "render-for-hub"]).env_clear().process_group(0).kill_on_drop(true);
        // The hub owns the folder, so that it is removed even if the renderer is killed.
        let temp_dir = input.has_chart().then(tempfile::tempdir).transpose().map_err(cannot)?;
        if let Some(temp_dir) = &temp_dir {
            command
                .env("PATH", helm_folder()?)
                .env("HOME", temp_dir.path())
                .env("TMPDIR", temp_dir.path());
            // Go collects garbage aggressively only near this limit, which is below the kernel's.
            command
                .env("GOMEMLIMIT", format!("{}MiB", limits::RENDER_MIB / 2))
                .env("GOMAXPROCS", "2");
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(cannot)?;
        let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        let request = serde_json::to_vec(&(input, step)).map_err(Failure::failed)?;
        let exchange = async {
            if let Some(mut stdin) = child.stdin.take() {
                let _ = stdin.write_all(&request).await;
            }
            child.wait_with_output().await
        };
        let ended = tokio::time::timeout(limits::RENDER_TIME, exchange).await.map_err(|_| {
            Failure::input(format!(
                "rendering takes over {:?}, which is the limit",
                limits::RENDER_TIME
            ))
        })?;
        group.0 = None;
        let ended = ended.map_err(cannot)?;
        // A failed allocation aborts the renderer, whereas a panic makes it exit with a code.
        if let Some(code) = ended.status.code().filter(|code| *code != 0) {
            return Err(Failure::failed(format!(
                "the hub's renderer failed with exit code {code}"
            )));
        }
        let rendered: Rendered =
            serde_json::from_slice(&ended.stdout).unwrap_or(Err(RenderError::OutOfMemory));
        Ok(rendered.map_err(Failure::input)?.into_iter().map(Manifest::from).collect())
    }
}
