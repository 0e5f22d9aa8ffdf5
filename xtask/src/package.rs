//! `cargo xtask image` and `cargo xtask dist`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use towline_testkit::{Archive, Image, Run, command, programs};

use crate::cargo::{build_towline, build_towline_by, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "towline.bash"), ("fish", "towline.fish"), ("zsh", "_towline")];
const SHIPPED: [&str; 8] = [
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "LICENSE",
    "README.md",
    "deploy",
    "docs",
    "examples",
    "schemas",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to write to
    #[arg(long, value_name = "DIR", default_value = "target/dist")]
    pub(crate) output: PathBuf,
    /// Build for this Rust target, whose standard library and C compiler you have installed
    #[arg(long, value_name = "TRIPLE")]
    pub(crate) target: Option<String>,
    /// A static helm to ship [default: the pinned one, for x86-64]
    #[arg(long, value_name = "FILE")]
    pub(crate) helm: Option<PathBuf>,
    /// A static kustomize to ship [default: the pinned one, for x86-64]
    #[arg(long, value_name = "FILE")]
    pub(crate) kustomize: Option<PathBuf>,
    /// Build without optimisation
    #[arg(long)]
    pub(crate) debug: bool,
}

impl Args {
    /// Builds a static binary, which includes its C library and so needs nothing but a kernel.
    fn binary(&self) -> Result<PathBuf> {
        let target =
            self.target.as_ref().map(|target| format!("--target {target}")).unwrap_or_default();
        let profile = if self.debug { "" } else { "--release" };
        build_towline_by(
            "rustc",
            &format!(
                "--package towline {profile} {target} -- -C target-feature=+crt-static -C strip=symbols"
            ),
        )
    }

    /// Returns the programs that are shipped beside the binary, each with its name.
    fn tools(&self) -> Result<[(&'static str, PathBuf); 2]> {
        let one = |name, given: &Option<PathBuf>, pinned: fn() -> Result<PathBuf>| {
            ensure!(
                given.is_some() || self.architecture() == "x86_64",
                "name a {name} for this target with --{name}"
            );
            Ok((name, given.clone().map_or_else(pinned, Ok)?))
        };
        let helm =
            || programs::fetch(programs::HELM_ALONE).map(|()| programs::folder().join("helm"));
        Ok([
            one("helm", &self.helm, helm)?,
            one("kustomize", &self.kustomize, programs::kustomize)?,
        ])
    }

    fn architecture(&self) -> &str {
        self.target
            .as_deref()
            .and_then(|target| target.split('-').next())
            .unwrap_or(std::env::consts::ARCH)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.output.join(name);
        fs::create_dir_all(&self.output)?;
        fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
        fs::write(
            self.output.join(format!("{name}.sha256")),
            format!("{}  {name}\n", towline_pki::digest(bytes)),
        )?;
        println!("{}", path.display());
        Ok(path)
    }
}

pub(crate) fn image(args: &Args, name: Option<&str>) -> Result<PathBuf> {
    let name = name.map_or_else(|| format!("towline:{VERSION}"), str::to_owned);
    ensure!(
        name.rsplit('/').next().is_some_and(|last| last.contains(':')),
        "write --name as NAME:TAG"
    );
    let tools = args.tools()?;
    let mut image = Image::towline(&args.binary()?)?.with_tools(&tools)?;
    image.architecture = args.architecture().to_owned();
    args.write(
        &format!("towline-{VERSION}-linux-{}.oci.tar", args.architecture()),
        &image.archive(&[&name], true)?,
    )
}

fn add(archive: &mut Archive, top: &str, path: &Path) -> Result<()> {
    let whole = root().join(path);
    if whole.is_file() {
        return archive.file(&format!("{top}/{}", path.display()), fs::read(whole)?);
    }
    let mut names =
        whole.read_dir()?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    names.iter().try_for_each(|name| add(archive, top, &path.join(name)))
}

pub(crate) fn dist(args: &Args) -> Result<PathBuf> {
    let top = format!("towline-{VERSION}-linux-{}", args.architecture());
    let mut archive = Archive::default();
    for (name, program) in args.tools()? {
        archive.program(&format!("{top}/{name}"), &program)?;
    }
    let binary = args.binary()?;
    archive.program(&format!("{top}/towline"), &binary)?;
    let runs_here = if args.target.is_some() { build_towline("")? } else { binary };
    for (shell, file) in COMPLETIONS {
        archive.file(
            &format!("{top}/completions/{file}"),
            command(&runs_here).args(["completions", shell]).ok()?,
        )?;
    }
    SHIPPED.iter().try_for_each(|path| add(&mut archive, &top, path.as_ref()))?;
    args.write(&format!("{top}.tar.gz"), &archive.gzipped()?)
}
