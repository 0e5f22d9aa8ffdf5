//! Which hub to talk to, and as whom.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use towline_api::{HubConfig, HubToken, HubUrl, Invalid};
use towline_pki::Certificate;
use towline_runtime::{Failure, files, yaml};

pub struct Settings {
    pub(crate) url: HubUrl,
    pub(crate) local_address: Option<SocketAddr>,
    pub(crate) token: HubToken,
    pub(crate) hub_ca: Vec<Certificate>,
    /// From the config file.
    pub(crate) outer_ca: Vec<Certificate>,
    /// From `TOWLINE_CA`.
    pub(crate) given_ca: Vec<Certificate>,
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

fn parsed_variable<T: std::str::FromStr<Err = Invalid>>(name: &str) -> Result<Option<T>, Failure> {
    variable(name)
        .map(|text| text.parse().map_err(|problem| Failure::input(format!("{name}: {problem}"))))
        .transpose()
}

impl Settings {
    /// Reads the file in `TOWLINE_CONFIG`. `TOWLINE_URL` and `TOWLINE_TOKEN` override it, and
    /// together stand in for it. `TOWLINE_CA`, a file or PEM text, adds to what is trusted.
    pub fn from_env() -> Result<Self, Failure> {
        let (url, token) = (
            parsed_variable::<HubUrl>("TOWLINE_URL")?,
            parsed_variable::<HubToken>("TOWLINE_TOKEN")?,
        );
        let given_ca = match variable("TOWLINE_CA") {
            Some(pem) if pem.contains("-----BEGIN") => Certificate::all_from_pem(&pem)
                .map_err(|problem| Failure::input(format!("TOWLINE_CA: {problem}")))?,
            Some(path) => files::read_certificates(Path::new(&path))
                .map_err(|error| Failure::input(format!("TOWLINE_CA: {error}")))?,
            None => Vec::new(),
        };
        let stored = match (variable("TOWLINE_CONFIG"), url.clone().zip(token.clone())) {
            (Some(path), _) => Self::from_file(Path::new(&path))?,
            (None, Some((url, token))) => Self {
                url,
                token,
                local_address: None,
                hub_ca: Vec::new(),
                outer_ca: Vec::new(),
                given_ca: Vec::new(),
            },
            (None, None) => Self::from_file(&default_path()?)?,
        };
        Ok(Self {
            // Whoever names another address means that one to be used.
            local_address: stored
                .local_address
                .filter(|_| url.as_ref().is_none_or(|url| *url == stored.url)),
            url: url.unwrap_or(stored.url),
            token: token.unwrap_or(stored.token),
            given_ca,
            ..stored
        })
    }

    pub fn from_file(path: &Path) -> Result<Self, Failure> {
        let text = files::read_text(path)?;
        let config: HubConfig = yaml::read(&text).map_err(|problem| {
            let problem = if text.contains("apiVersion") {
                "it is a kubeconfig or a manifest"
            } else {
                &problem
            };
            files::Error::content(
                path,
                format!("{problem}; a config is like the admin.yaml that the hub writes"),
            )
        })?;
        let certificates = |field: &str, pem: Option<String>| {
            let parsed = pem.map(|pem| Certificate::all_from_pem(&pem)).transpose();
            parsed
                .map(Option::unwrap_or_default)
                .map_err(|problem| files::Error::content(path, format!("in {field}, {problem}")))
        };
        Ok(Self {
            url: config.url,
            local_address: config.local_address,
            token: config.token,
            hub_ca: certificates("ca", config.ca)?,
            outer_ca: certificates("outerCa", config.outer_ca)?,
            given_ca: Vec::new(),
        })
    }
}

fn default_path() -> Result<PathBuf, Failure> {
    std::env::home_dir().map(|home| home.join(".config/towline/config.yaml")).filter(|path| path.exists()).ok_or_else(|| {
        Failure::input(
            "there is no ~/.config/towline/config.yaml; set TOWLINE_CONFIG to the admin.yaml in the \
             hub's data folder, or set TOWLINE_URL and TOWLINE_TOKEN",
        )
    })
}
