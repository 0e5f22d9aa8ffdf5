//! npm's `oidc-provider`, and a scripted Chromium that logs in to it as a person would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cluster::scratch;
use crate::{Process, Run, ServerCertificate, command, free_port, listening, programs};

const SCRIPTS: [(&str, &str); 4] = [
    ("chromium.mjs", include_str!("../provider/chromium.mjs")),
    ("provider.mjs", include_str!("../provider/provider.mjs")),
    ("browser.mjs", include_str!("../provider/browser.mjs")),
    ("tsconfig.json", include_str!("../provider/tsconfig.json")),
];

/// An OpenID provider on loopback, at which people log in.
pub struct OidcProvider {
    _process: Process,
    port: u16,
    tls: ServerCertificate,
    dir: TempDir,
}

impl OidcProvider {
    /// Returns a new folder with the scripts and their packages, which are installed if they are missing.
    pub fn folder() -> Result<TempDir> {
        let dir = scratch("provider")?;
        let packages = programs::node_modules(
            include_str!("../provider/package.json"),
            include_str!("../provider/package-lock.json"),
        )?;
        std::os::unix::fs::symlink(packages, dir.path().join("node_modules"))?;
        SCRIPTS.iter().try_for_each(|(name, text)| fs::write(dir.path().join(name), text))?;
        Ok(dir)
    }

    /// Starts a provider that also accepts these redirect URIs.
    pub fn start(redirect_uris: &[&str]) -> Result<Self> {
        let dir = Self::folder()?;
        let port = free_port()?;
        let tls = ServerCertificate::new("127.0.0.1")?;
        let mut node = command("node");
        node.arg(dir.path().join("provider.mjs"))
            .arg(port.to_string())
            .args([tls.certificate(), tls.key()])
            .args(redirect_uris);
        let mut process = Process::start(&mut node, &dir.path().join("log"))?;
        listening(&mut process, "127.0.0.1", port)?;
        Ok(Self { _process: process, port, tls, dir })
    }

    /// Returns the `url` and `ca` fields of an Issuer's spec for this provider.
    pub fn address(&self) -> Result<Value> {
        Ok(
            json!({"url": format!("https://127.0.0.1:{}", self.port), "ca": fs::read_to_string(self.tls.ca())?}),
        )
    }

    /// Returns the path of the CA that signed the provider's certificate.
    pub fn ca(&self) -> PathBuf {
        self.tls.ca()
    }

    /// Logs in as `login` by the device flow, and returns the refresh token, which works once.
    pub fn refresh_token(&self, login: &str) -> Result<String> {
        let post = |path: &str, fields: &str| {
            let mut curl = command("curl");
            curl.args(["-fsS", "--cacert"]).arg(self.ca()).args([
                "-d",
                "client_id=towline-cli",
                "-d",
                fields,
            ]);
            anyhow::Ok(
                curl.arg(format!("https://127.0.0.1:{}/{path}", self.port))
                    .ok()?
                    .parse::<Value>()?,
            )
        };
        let text = |answer: &Value, field: &str| {
            answer[field].as_str().map(str::to_owned).with_context(|| format!("no {field}"))
        };
        let begun = post("device/auth", "scope=openid email groups&code_challenge=any")?;
        command(self.browser(login)?).arg(text(&begun, "verification_uri_complete")?).ok()?;
        let grant = "grant_type=urn:ietf:params:oauth:grant-type:device_code";
        text(
            &post("token", &format!("{grant}&device_code={}", text(&begun, "device_code")?))?,
            "refresh_token",
        )
    }

    /// Writes a program that opens the URL it is given and logs in as `login`, and returns the program's
    /// path. `provider.mjs` lists the logins.
    pub fn browser(&self, login: &str) -> Result<PathBuf> {
        use std::os::unix::fs::PermissionsExt;
        let folder = self.dir.path().display();
        let path = self.dir.path().join(format!("as-{login}"));
        // `tee` writes the script. If this process held the file open, another thread's child could not run it.
        let script = format!(
            "#!/bin/sh\nHOME='{folder}' exec node '{folder}/browser.mjs' '{login}' \"$1\"\n"
        );
        command("tee").arg(&path).run_with(&script)?.ok()?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        Ok(path)
    }

    /// Returns a command that runs one of the npm packages' programs in `folder`.
    pub fn tool(folder: &Path, name: &str) -> Command {
        let mut tool = command(folder.join("node_modules/.bin").join(name));
        tool.current_dir(folder);
        tool
    }
}
