//! Git's own HTTP backend behind nginx, and work trees that push to its repositories.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Nginx, Process, Run, command, free_port, listening, scratch};

/// Serves each repository under `/git/`, under `/private/` with a password, and under `/v0/` by the first
/// version of Git's protocol. Files in [`Self::root`] are served under `/files/`, and `/private-files/`.
pub struct GitServer {
    /// The server. It logs `METHOD PATH STATUS BYTES USER` to the file `requests`.
    pub nginx: Nginx,
    _backend: Process,
    dir: TempDir,
}

/// A work tree, whose `origin` is a repository of a [`GitServer`].
pub struct WorkTree {
    /// The directory of the bare repository.
    pub bare: PathBuf,
    /// The directory of the work tree.
    pub path: PathBuf,
}

impl GitServer {
    /// The user for `/private/`.
    pub const USER: &str = "reader";
    /// That user's password.
    pub const PASSWORD: &str = "hunter2-for-git";

    /// Starts a server on loopback. `locations` holds further directives for nginx.
    pub fn start(locations: &str) -> Result<Self> {
        let dir = scratch("git")?;
        let backend_port = free_port()?;
        let mut backend = Process::start(
            command("fcgiwrap").args(["-s", &format!("tcp:127.0.0.1:{backend_port}")]),
            &dir.path().join("log"),
        )?;
        listening(&mut backend, "127.0.0.1", backend_port)?;
        let program =
            command("git").arg("--exec-path").ok()?.trim().to_owned() + "/git-http-backend";
        let root = dir.path().display();
        fs::write(
            dir.path().join("users"),
            format!("{}:{{PLAIN}}{}\n", Self::USER, Self::PASSWORD),
        )?;
        let password = format!("auth_basic git; auth_basic_user_file {root}/users;");
        let location = |prefix: &str, more: &str| {
            format!(
                "location ~ ^/{prefix}(?<rest>/.*) {{ {more} fastcgi_pass 127.0.0.1:{backend_port};
                    fastcgi_param SCRIPT_FILENAME {program}; fastcgi_param GIT_PROJECT_ROOT {root};
                    fastcgi_param GIT_HTTP_EXPORT_ALL 1; fastcgi_param PATH_INFO $rest;
                    fastcgi_param REQUEST_METHOD $request_method; fastcgi_param QUERY_STRING $query_string;
                    fastcgi_param CONTENT_TYPE $content_type; fastcgi_param CONTENT_LENGTH $content_length; }}"
            )
        };
        let server = [
            "access_log $root/requests requests;".to_owned(),
            locations.to_owned(),
            location("git", ""),
            location("private", &password),
            location("v0", "fastcgi_param HTTP_GIT_PROTOCOL version=0;"),
            format!(
                "location /files/ {{ alias {root}/; }} location /private-files/ {{ {password} alias {root}/; }}"
            ),
        ];
        let http =
            "log_format requests '$request_method $uri $status $body_bytes_sent $remote_user';";
        let nginx = Nginx::start("127.0.0.1", free_port()?, "", http, &server.join("\n"))?;
        Ok(Self { nginx, _backend: backend, dir })
    }

    /// Returns the directory of the repositories and the files.
    pub fn root(&self) -> &Path {
        self.dir.path()
    }

    /// Returns the URL of a path on the server.
    pub fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}/{path}", self.nginx.port)
    }

    /// Returns the server's CA in PEM.
    pub fn ca(&self) -> Result<String> {
        Ok(fs::read_to_string(self.nginx.tls.ca())?)
    }

    /// Returns the `git` of a source at this path on the server, with these further fields.
    pub fn source(&self, path: &str, mut more: Value) -> Result<Value> {
        more["url"] = json!(self.url(path));
        more["ca"] = json!(self.ca()?);
        Ok(more)
    }

    /// Returns the lines of the log of requests.
    pub fn requests(&self) -> Result<Vec<String>> {
        Ok(fs::read_to_string(self.nginx.root().join("requests"))?
            .lines()
            .map(str::to_owned)
            .collect())
    }

    /// Makes the empty repository `NAME.git`, whose default branch is `main`.
    pub fn repository(&self, name: &str) -> Result<WorkTree> {
        let bare = self.root().join(format!("{name}.git"));
        command("git")
            .args(["init", "--quiet", "--bare", "--initial-branch", "main"])
            .arg(&bare)
            .ok()?;
        WorkTree::new(self.root().join(".work").join(name), &bare.to_string_lossy())
            .map(|tree| WorkTree { bare, ..tree })
    }
}

impl WorkTree {
    /// The author of every commit.
    pub const AUTHOR: &str = "Platform Team <platform@example.com>";

    /// Makes an empty work tree that pushes to `remote`.
    pub fn new(path: PathBuf, remote: &str) -> Result<Self> {
        fs::create_dir_all(&path)?;
        let tree = Self { bare: remote.into(), path };
        tree.git("init --quiet --initial-branch main").ok()?;
        tree.git("remote add origin").arg(remote).ok()?;
        Ok(tree)
    }

    /// Returns a git command in the work tree. `arguments` are split at spaces.
    pub fn git(&self, arguments: &str) -> Command {
        let mut git = command("git");
        git.args(["-c", "user.name=Platform Team", "-c", "user.email=platform@example.com"]);
        git.args(arguments.split_whitespace())
            .current_dir(&self.path)
            .env("GIT_CONFIG_NOSYSTEM", "1");
        git
    }

    /// Writes files, each given as its path and its text.
    pub fn write(&self, files: &[(&str, &str)]) -> Result<()> {
        for (name, text) in files {
            let file = self.path.join(name);
            file.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(file, text)?;
        }
        Ok(())
    }

    /// Writes files, commits all changes, and returns the commit's id.
    pub fn commit(&self, message: &str, files: &[(&str, &str)]) -> Result<String> {
        self.write(files)?;
        self.git("add --all").ok()?;
        self.git("commit --quiet --allow-empty -m").arg(message).ok()?;
        Ok(self.git("rev-parse HEAD").ok()?.trim().to_owned())
    }

    /// Like [`Self::commit`], and then pushes the branch and the tags, by force.
    pub fn push(&self, message: &str, files: &[(&str, &str)]) -> Result<String> {
        let id = self.commit(message, files)?;
        self.git("push --quiet --force --tags origin HEAD").ok().map(|_| id)
    }
}
