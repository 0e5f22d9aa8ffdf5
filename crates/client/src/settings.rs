//! Which hub to talk to, and as whom.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use towline_api::{Credential, HubConfig, HubUrl, IdToken, ObjectName, ParseError};
use towline_oidc::job::CiProvider;
use towline_pki::Certificate;
use towline_runtime::{Failure, env_var, files, yaml};

/// The hub that a [`Client`](crate::Client) calls, the credential that it presents and the CAs that it trusts.
#[derive(Clone)]
pub struct Settings {
    pub(crate) url: HubUrl,
    pub(crate) local_address: Option<SocketAddr>,
    pub(crate) credential_source: CredentialSource,
    pub(crate) hub_ca: Vec<Certificate>,
    /// The outer CA from the config file.
    pub(crate) outer_ca: Vec<Certificate>,
    /// The certificates from `TOWLINE_CA`.
    pub(crate) given_ca: Vec<Certificate>,
    /// The Issuer, if the token is from `towline login`.
    pub(crate) login: Option<ObjectName>,
    pub(crate) file: Option<PathBuf>,
}

/// A field of a config holds no usable certificate.
#[derive(Debug, thiserror::Error)]
#[error("in {field}, {cause}")]
pub struct ConfigError {
    field: &'static str,
    cause: towline_pki::Error,
}

/// Where the client's credential comes from.
#[derive(Clone)]
pub(crate) enum CredentialSource {
    Given(Credential),
    Job(CiProvider),
    Nothing,
}

pub(crate) fn parsed_variable<T: std::str::FromStr<Err = ParseError>>(
    name: &str,
) -> Result<Option<T>, Failure> {
    env_var(name)
        .map(|text| text.parse().map_err(|problem| Failure::input(format!("{name}: {problem}"))))
        .transpose()
}

/// Reads the certificates in `TOWLINE_CA`, which holds PEM text or a file's path. Returns none if it is unset.
pub fn given_ca() -> Result<Vec<Certificate>, Failure> {
    let invalid = |problem: &dyn Display| Failure::input(format!("TOWLINE_CA: {problem}"));
    match env_var("TOWLINE_CA") {
        Some(pem) if pem.contains("-----BEGIN") => {
            Certificate::all_from_pem(&pem).map_err(|problem| invalid(&problem))
        }
        Some(path) => files::read_certificates(Path::new(&path)).map_err(|error| invalid(&error)),
        None => Ok(Vec::new()),
    }
}

fn given_token() -> Result<Option<Credential>, Failure> {
    if let Some(token) = parsed_variable("TOWLINE_TOKEN")? {
        return Ok(Some(token));
    }
    let Some(path) = env_var("TOWLINE_TOKEN_FILE").map(PathBuf::from) else { return Ok(None) };
    Ok(Some(
        files::read_text(&path)?
            .parse()
            .map_err(|problem| files::Error::content(&path, problem))?,
    ))
}

fn job_credential() -> Result<Option<CredentialSource>, Failure> {
    let named = parsed_variable::<IdToken>("TOWLINE_ID_TOKEN")?
        .map(|token| CredentialSource::Given(Credential::Id(token)));
    Ok(named.or_else(|| CiProvider::detect().map(CredentialSource::Job)))
}

/// Returns the config's path: `TOWLINE_CONFIG`, or `~/.config/towline/config.yaml`. The file need not exist.
pub fn config_path() -> Result<PathBuf, Failure> {
    let usual = || std::env::home_dir().map(|home| home.join(".config/towline/config.yaml"));
    env_var("TOWLINE_CONFIG")
        .map(PathBuf::from)
        .or_else(usual)
        .ok_or_else(|| Failure::input("there is no home folder; set TOWLINE_CONFIG"))
}

impl Settings {
    pub(crate) fn new(url: HubUrl, credential_source: CredentialSource) -> Self {
        Self {
            url,
            local_address: None,
            credential_source,
            hub_ca: Vec::new(),
            outer_ca: Vec::new(),
            given_ca: Vec::new(),
            login: None,
            file: None,
        }
    }

    /// Reads the config file and the environment. `TOWLINE_URL` and `TOWLINE_TOKEN` override the file, and
    /// together they replace it. In a CI job, the URL alone replaces it. `TOWLINE_CA` adds to the trusted CAs.
    pub fn from_env() -> Result<Self, Failure> {
        let url = parsed_variable::<HubUrl>("TOWLINE_URL")?;
        let token = given_token()?.map(CredentialSource::Given);
        let given_ca = given_ca()?;
        let is_named = env_var("TOWLINE_CONFIG").is_some();
        let own = if is_named || token.is_some() { token.clone() } else { job_credential()? };
        let stored = match (
            url.clone().zip(own.clone()),
            config_path().ok().filter(|path| is_named || path.exists()),
        ) {
            (Some((url, credential_source)), _) if !is_named => Self::new(url, credential_source),
            (_, Some(path)) => Self::from_file(&path)?,
            _ if own.is_some() => {
                return Err(Failure::input(
                    "set TOWLINE_URL to the hub's URL, or TOWLINE_CONFIG to a config",
                ));
            }
            _ => {
                return Err(Failure::input(
                    "there is no ~/.config/towline/config.yaml; run towline login URL, set TOWLINE_CONFIG to the \
                     admin.yaml in the hub's data folder, or set TOWLINE_URL and TOWLINE_TOKEN",
                ));
            }
        };
        if let Some(url) = url.as_ref().filter(|url| **url != stored.url)
            && stored.login.is_some()
            && token.is_none()
        {
            return Err(Failure::input(format!(
                "TOWLINE_URL is {url}, but your login is for {}; unset it, or run: towline login {url}",
                stored.url
            )));
        }
        Ok(Self {
            // If `TOWLINE_URL` names another URL, the local address must not take its place.
            local_address: stored
                .local_address
                .filter(|_| url.as_ref().is_none_or(|url| *url == stored.url)),
            url: url.unwrap_or(stored.url),
            login: stored.login.filter(|_| token.is_none()),
            credential_source: token.unwrap_or(stored.credential_source),
            given_ca,
            ..stored
        })
    }

    /// Like [`Self::from_env`], but never uses the token of a config file, which may belong to another user.
    pub fn from_variables() -> Result<Self, Failure> {
        let credential_source = given_token()?
            .map(CredentialSource::Given)
            .map_or_else(job_credential, |given| Ok(Some(given)))?;
        let missing = || {
            Failure::access(
                "this kubeconfig was made with a job's token or TOWLINE_TOKEN, and neither is here",
            )
        };
        let url = parsed_variable("TOWLINE_URL")?;
        let (url, credential_source) = url.zip(credential_source).ok_or_else(missing)?;
        Ok(Self { given_ca: given_ca()?, ..Self::new(url, credential_source) })
    }

    /// Reads a config file, and ignores the environment.
    pub fn from_file(path: &Path) -> Result<Self, Failure> {
        let text = files::read_text(path)?;
        let config: HubConfig = yaml::read(&text).map_err(|problem| {
            let problem: &dyn Display = if text.contains("apiVersion") {
                &"it is a kubeconfig or a manifest"
            } else {
                &problem
            };
            files::Error::content(
                path,
                format!("{problem}; a config is like the admin.yaml that the hub writes"),
            )
        })?;
        let settings =
            Self::from_config(config).map_err(|problem| files::Error::content(path, problem))?;
        Ok(Self { file: Some(path.to_owned()), ..settings })
    }

    /// Converts a config that has already been read. Fails if one of its CAs is not valid PEM.
    pub fn from_config(config: HubConfig) -> Result<Self, ConfigError> {
        let certificates = |field: &'static str, pem: Option<String>| {
            let parsed = pem.map(|pem| Certificate::all_from_pem(&pem)).transpose();
            parsed.map(Option::unwrap_or_default).map_err(|cause| ConfigError { field, cause })
        };
        Ok(Self {
            local_address: config.local_address,
            hub_ca: certificates("ca", config.ca)?,
            outer_ca: certificates("outerCa", config.outer_ca)?,
            login: config.login,
            ..Self::new(config.url, CredentialSource::Given(Credential::Hub(config.token)))
        })
    }

    /// Like [`Self::from_env`], but returns `None` if neither a config nor the environment names a hub.
    pub fn if_any() -> Result<Option<Self>, Failure> {
        let has_file = config_path().is_ok_and(|path| path.exists());
        (has_file || env_var("TOWLINE_URL").is_some() && env_var("TOWLINE_CONFIG").is_none())
            .then(Self::from_env)
            .transpose()
    }

    /// Returns the hub's URL.
    pub fn url(&self) -> &HubUrl {
        &self.url
    }

    /// Returns the hub's own CA, if the config has it.
    pub fn hub_ca(&self) -> Option<&Certificate> {
        self.hub_ca.first()
    }

    /// Returns every certificate that is trusted at the hub's URL, besides the system's roots.
    pub fn trusted(&self) -> Vec<Certificate> {
        [&self.hub_ca[..], &self.outer_ca, &self.given_ca].concat()
    }

    /// Returns the environment variables that give a later process these settings, in any working directory.
    /// No variable holds a secret.
    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        let whole = |path: PathBuf| {
            std::path::absolute(&path).unwrap_or(path).to_string_lossy().into_owned()
        };
        let ca = env_var("TOWLINE_CA")
            .map(|ca| if ca.contains("-----BEGIN") { ca } else { whole(ca.into()) });
        let all = [
            ("TOWLINE_CONFIG", Some(self.file.clone().map(whole).unwrap_or_default())),
            ("TOWLINE_URL", Some(env_var("TOWLINE_URL").unwrap_or_default())),
            ("TOWLINE_CA", ca),
            ("TOWLINE_TOKEN_FILE", env_var("TOWLINE_TOKEN_FILE").map(|path| whole(path.into()))),
            ("TOWLINE_AUDIENCE", env_var("TOWLINE_AUDIENCE")),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}
