//! The logins that the user's own git, helm and docker have stored.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde::Deserialize;
use towline_api::RemoteUrl;
use towline_api::objects::Credential;
use towline_runtime::{env_var, files, yaml};
use url::{Position, Url};

use crate::access::Memory;

/// The name under which docker and helm keep the login for Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RegistryConfig {
    auths: HashMap<String, RegistryLogin>,
    creds_store: Option<String>,
    cred_helpers: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RegistryLogin {
    auth: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

#[derive(Deserialize)]
struct HelmRepositories {
    repositories: Option<Vec<HelmRepository>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HelmRepository {
    url: String,
    username: String,
    password: String,
    ca_file: String,
}

fn home_file(path: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(path)
}

fn helm_file(variable: &str, name: &str) -> PathBuf {
    let base = env_var("XDG_CONFIG_HOME").map_or_else(|| home_file(".config"), PathBuf::from);
    let folder = env_var("HELM_CONFIG_HOME").map_or_else(|| base.join("helm"), PathBuf::from);
    env_var(variable).map_or_else(|| folder.join(name), PathBuf::from)
}

/// Returns what a program prints for this input, or `None` if it is missing or fails.
fn ask(command: &mut Command, input: &str) -> Option<String> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let _ = child.stdin.take()?.write_all(input.as_bytes());
    let output = child.wait_with_output().ok().filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}

fn registry_login(url: &Url) -> Option<Credential> {
    let host = &url[Position::BeforeHost..Position::AfterPort];
    let name = if host.ends_with("docker.io") { DOCKER_HUB } else { host };
    let docker = env_var("DOCKER_CONFIG").map_or_else(|| home_file(".docker"), PathBuf::from);
    let from_file = |path: PathBuf| {
        let config: RegistryConfig = serde_json::from_str(&files::read_text(&path).ok()?).ok()?;
        if let Some(helper) = config.cred_helpers.get(name).or(config.creds_store.as_ref()) {
            let printed =
                ask(Command::new(format!("docker-credential-{helper}")).arg("get"), name)?;
            return serde_json::from_str(&printed)
                .ok()
                .map(|HelperAnswer { username, secret }| (username, secret));
        }
        let pair = String::from_utf8(BASE64.decode(&config.auths.get(name)?.auth).ok()?).ok()?;
        pair.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
    };
    let paths =
        [helm_file("HELM_REGISTRY_CONFIG", "registry/config.json"), docker.join("config.json")];
    let (user, password) = paths.into_iter().find_map(from_file)?;
    Some(Credential::basic(format!("oci://{host}").parse().ok()?, user, password))
}

fn chart_repository_logins() -> Vec<Credential> {
    let text = files::read_text(&helm_file("HELM_REPOSITORY_CONFIG", "repositories.yaml"))
        .unwrap_or_default();
    let all = yaml::read::<HelmRepositories>(&text).ok().and_then(|file| file.repositories);
    let login = |HelmRepository { url, username, password, ca_file }| {
        let mut credential = Credential::basic(url.parse().ok()?, username, password);
        credential.password.take_if(|password| password.expose().is_empty());
        credential.ca = files::read_text(ca_file.as_ref()).ok();
        Some(credential)
    };
    all.into_iter().flatten().filter_map(login).collect()
}

/// Asks git's credential helpers for a repository's login, which [`known`] then includes.
pub(crate) fn ask_git(memory: &Memory, url: &RemoteUrl) {
    let mut git = Command::new("git");
    git.args(["credential", "fill"]).env("GIT_TERMINAL_PROMPT", "0");
    let printed = ask(&mut git, &format!("url={url}\n\n")).unwrap_or_default();
    let field =
        |name: &str| printed.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
    let mut all: Vec<Credential> = memory.get("git logins").unwrap_or_default();
    let login = field("username=").zip(field("password="));
    all.extend(login.map(|(user, password)| Credential::basic(url.clone(), user, password)));
    memory.set("git logins".to_owned(), all);
}

/// Returns the stored logins that may cover `url`.
pub(crate) fn known(memory: &Memory, url: &Url) -> Vec<Credential> {
    if url.scheme() != "oci" {
        return [chart_repository_logins(), memory.get("git logins").unwrap_or_default()].concat();
    }
    let key = format!("login {url}");
    memory.get(&key).unwrap_or_else(|| {
        let found = Vec::from_iter(registry_login(url));
        memory.set(key, found.clone());
        found
    })
}
