//! Gitea on loopback: a real forge, with webhooks, commit statuses, and a registry that hands out tokens.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Process, Run, command, eventually, free_port, programs};

/// The user `nobody`, since Gitea does not run as root.
const NOBODY: u32 = 65534;

/// A running Gitea with one user, who is an administrator. It needs root to start.
pub struct Gitea {
    /// The server's `HOST:PORT`.
    pub address: String,
    /// The user's access token.
    pub token: String,
    _process: Process,
    dir: TempDir,
}

impl Gitea {
    /// The user, who also owns the repositories.
    pub const USER: &str = "platform";

    /// Starts a server that reaches only loopback, and whose webhooks trust the CA in the file `ca`.
    pub fn start(ca: &Path) -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("towline-gitea-")
            .permissions(fs::Permissions::from_mode(0o755))
            .tempdir()?;
        let port = free_port()?;
        let address = format!("127.0.0.1:{port}");
        let config = format!(
            "RUN_USER = nobody\n[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://{address}/\nDISABLE_SSH = true\nOFFLINE_MODE = true\n\
             [database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = true\n[webhook]\nALLOWED_HOST_LIST = loopback\n\
             [cron.update_checker]\nENABLED = false\n[actions]\nENABLED = false\n"
        );
        fs::write(dir.path().join("app.ini"), config)?;
        fs::copy(programs::gitea()?, dir.path().join("gitea"))?;
        fs::write(dir.path().join("ca.crt"), fs::read(ca)?)?;
        for name in [".", "app.ini"] {
            chown(dir.path().join(name), Some(NOBODY), Some(NOBODY))?;
        }
        let gitea = |arguments: &str| {
            let mut gitea = command(dir.path().join("gitea"));
            gitea
                .args(["--config", "app.ini", "--work-path"])
                .arg(dir.path())
                .args(arguments.split(' '));
            gitea
                .current_dir(&dir)
                .uid(NOBODY)
                .gid(NOBODY)
                .env("USER", "nobody")
                .env("HOME", dir.path());
            gitea.env("SSL_CERT_FILE", dir.path().join("ca.crt")).env("GITEA_CUSTOM", dir.path());
            gitea
        };
        gitea("migrate").ok()?;
        gitea(&format!("admin user create --admin --username {} --random-password --email platform@example.com --must-change-password=false", Self::USER)).ok()?;
        let printed = gitea(&format!(
            "admin user generate-access-token --username {} --raw --scopes all",
            Self::USER
        ))
        .ok()?;
        let token = printed.lines().last().unwrap_or_default().trim().to_owned();
        let process = Process::start(&mut gitea("web"), &dir.path().join("log.txt"))?;
        let started = Self { address, token, _process: process, dir };
        eventually("Gitea answers", || started.api("GET", "user", &Value::Null))?;
        Ok(started)
    }

    /// Returns curl for a path on the server, as the user.
    pub fn curl(&self, path: &str) -> Result<Command> {
        let headers = self.dir.path().join("headers");
        fs::write(&headers, format!("Authorization: token {}\n", self.token))?;
        let mut curl = command("curl");
        curl.args(["--silent", "--show-error", "--fail-with-body", "--header"])
            .arg(format!("@{}", headers.display()));
        curl.arg(format!("http://{}/{path}", self.address));
        Ok(curl)
    }

    /// Calls the API. `path` is relative to `/api/v1/`.
    pub fn api(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let mut curl = self.curl(&format!("api/v1/{path}"))?;
        curl.args([
            "--request",
            method,
            "--header",
            "Content-Type: application/json",
            "--data-binary",
            "@-",
        ]);
        Ok(curl.run_with(&body.to_string())?.ok()?.parse()?)
    }
}
