//! Writes the user's config, without losing the one that is already there.

use std::path::{Path, PathBuf};

use towline_api::HubConfig;
use towline_runtime::{Failure, files, yaml};

/// What `towline install hub` did with the user's config file.
pub enum ConfigOutcome {
    /// The administrator's config was written.
    Config {
        /// The path of the config.
        path: PathBuf,
        /// The path to which an earlier config with another token was copied, if there was one.
        earlier: Option<PathBuf>,
    },
    /// The file at this path was left alone, because it holds the user's login to this hub.
    Unchanged(PathBuf),
}

pub(crate) fn write(path: &Path, config: &HubConfig) -> Result<ConfigOutcome, Failure> {
    let text = files::read_optional(path)?.filter(|text| !text.trim().is_empty());
    let mut earlier = None;
    if let Some(text) = text {
        let old: HubConfig = yaml::read(&text).map_err(|problem| {
            files::Error::content(path, format!("it is no towline config ({problem}); set TOWLINE_CONFIG to another file, and run this again"))
        })?;
        if old.login.is_some() && old.url == config.url {
            return Ok(ConfigOutcome::Unchanged(path.to_owned()));
        }
        if old.token.id != config.token.id {
            let names =
                (1..).map(|number| PathBuf::from(format!("{}.old{number}", path.display())));
            earlier = names.into_iter().find(|name| !name.exists());
            earlier.iter().try_for_each(|name| files::write_private(name, &text))?;
        }
    }
    files::write_config(path, &yaml::write(config))?;
    Ok(ConfigOutcome::Config { path: path.to_owned(), earlier })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(id: u8, login: Option<&str>) -> HubConfig {
        let token = towline_api::HubToken { id: [id; 8].into(), secret: [id; 32].into() };
        let url = "https://hub".parse().unwrap();
        let login = login.map(|name| name.parse().unwrap());
        HubConfig { url, local_address: None, token, ca: None, outer_ca: None, login }
    }

    #[test]
    fn no_earlier_token_is_lost() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        let holds = |name: &str, id| {
            files::read_text(&folder.path().join(name)).unwrap() == yaml::write(&config(id, None))
        };
        for id in [1, 2, 2, 3] {
            write(&path, &config(id, None)).unwrap();
        }
        assert!(holds("config", 3) && holds("config.old1", 1) && holds("config.old2", 2));
        assert_eq!(folder.path().read_dir().unwrap().count(), 3);

        write(&path, &config(4, Some("people"))).unwrap();
        assert!(matches!(write(&path, &config(5, None)), Ok(ConfigOutcome::Unchanged(_))));
        std::fs::write(&path, "apiVersion: v1").unwrap();
        assert!(write(&path, &config(5, None)).is_err());
    }
}
