//! Rendering an Addon for one cluster, in a process of its own: a template's steps can be counted, but
//! only the kernel can limit its memory.

use std::io::{Read, Write};
use std::process::Stdio;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use towline_addon::Recipe;
use towline_addon::render::{File, Patch, merge_values};
use towline_api::addon::Facts;
use towline_api::objects::Addon;
use towline_api::{AddonName, ClusterName, Labels, Status};
use towline_runtime::Failure;

use super::Addons;
use crate::open::own_binary;
use crate::{internal, limits};

/// The objects, or what is wrong with the source.
type Rendered = Result<Vec<Value>, String>;

/// Which of its overrides are for a cluster.
pub(super) fn overrides(addon: &Addon, name: &ClusterName, labels: &Labels) -> Vec<usize> {
    (0..addon.overrides.len())
        .filter(|index| addon.overrides[*index].clusters.selects(name, labels))
        .collect()
}

pub(super) fn recipe(name: &AddonName, addon: &Addon, overrides: &[usize], facts: Facts) -> Recipe {
    let layers = overrides
        .iter()
        .map(|index| (format!("overrides.{index}."), &addon.overrides[*index]))
        .map(|(place, one)| (place, &one.values, &one.secret_values, &one.patches));
    let (mut values, mut patches) = Default::default();
    for (place, plain, secret, more) in
        [(String::new(), &addon.values, &addon.secret_values, &addon.patches)]
            .into_iter()
            .chain(layers)
    {
        merge_values(&mut values, plain);
        merge_values(&mut values, secret);
        Vec::extend(
            &mut patches,
            more.iter().enumerate().map(|(index, value)| Patch {
                place: format!("spec.{place}patches.{index}"),
                value: value.clone(),
            }),
        );
    }
    let files = addon.source.files.iter().map(|(name, text)| File {
        name: name.clone(),
        text: text.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
    });
    let namespace =
        addon.namespace.clone().unwrap_or_else(|| "default".parse().expect("it is a namespace"));
    Recipe { name: name.clone(), namespace, files: files.collect(), values, patches, facts }
}

/// The other end of [`Addons::render`]: a recipe on stdin, and its objects on stdout.
pub fn render_for_hub() -> Result<(), Failure> {
    towline_runtime::limit_memory(limits::RENDER_MIB << 20).map_err(Failure::failed)?;
    let mut input = Vec::new();
    std::io::stdin().read_to_end(&mut input).map_err(Failure::failed)?;
    let recipe: Recipe =
        serde_json::from_slice(&input).map_err(|_| Failure::input("only a hub runs this"))?;
    let rendered: Rendered = recipe
        .render()
        .map(|all| all.into_iter().map(|manifest| manifest.value).collect())
        .map_err(|failure| failure.message);
    std::io::stdout()
        .write_all(&serde_json::to_vec(&rendered).map_err(Failure::failed)?)
        .map_err(Failure::failed)
}

impl Addons {
    pub(super) async fn render(&self, recipe: &Recipe) -> Result<Rendered, Status> {
        let _turn = self.rendering.acquire().await;
        let mut command = Command::new(own_binary().map_err(internal)?);
        command.args(["addon", "render-for-hub"]).env_clear().kill_on_drop(true);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map_err(internal)?;
        let (input, stdin) = (serde_json::to_vec(recipe).map_err(internal)?, child.stdin.take());
        let exchange = async {
            if let Some(mut stdin) = stdin {
                let _ = stdin.write_all(&input).await;
            }
            child.wait_with_output().await
        };
        let Ok(output) = tokio::time::timeout(limits::RENDER_TIME, exchange).await else {
            return Ok(Err(format!(
                "rendering takes over {:?}, which is the limit",
                limits::RENDER_TIME
            )));
        };
        let too_large = |_| {
            Err(format!(
                "rendering takes over {} MiB of memory, which is the limit",
                limits::RENDER_MIB
            ))
        };
        Ok(serde_json::from_slice(&output.map_err(internal)?.stdout).unwrap_or_else(too_large))
    }
}
