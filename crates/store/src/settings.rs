//! The settings that all replicas must agree on.

use crate::database::query;
use crate::{Error, Store, rows};

/// The key of a shared setting.
#[derive(Debug, Clone, Copy)]
pub enum Setting {
    /// The CA's certificate and key, sealed.
    Authority,
    /// The token for `admin.yaml`, sealed.
    AdminToken,
    /// The hub's URL.
    Url,
}

impl Setting {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Authority => "authority",
            Self::AdminToken => "admin-token",
            Self::Url => "url",
        }
    }
}

impl Store {
    /// Returns a setting's value, or `None` if it has never been set.
    pub async fn setting(&self, setting: Setting) -> Result<Option<String>, Error> {
        let value = query("SELECT value FROM settings WHERE name = $1");
        let found = value.bind(setting.name()).fetch_optional(&self.pool).await?;
        found.map(|row| rows::text(&row, "value")).transpose()
    }

    /// Sets a setting, replacing any earlier value.
    pub async fn set_setting(&self, setting: Setting, value: &str) -> Result<(), Error> {
        let set =
            "INSERT INTO settings VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
        query(set).bind(setting.name()).bind(value).execute(&self.pool).await?;
        Ok(())
    }

    /// Sets a setting to `new` if its value is still `old`. Returns whether the value was replaced.
    pub async fn replace_setting(
        &self,
        setting: Setting,
        old: &str,
        new: &str,
    ) -> Result<bool, Error> {
        let set = query("UPDATE settings SET value = $3 WHERE name = $1 AND value = $2");
        Ok(set.bind(setting.name()).bind(old).bind(new).execute(&self.pool).await? > 0)
    }

    /// Sets a setting unless another replica has already set it. Returns the value that is then stored.
    pub async fn set_setting_once(&self, setting: Setting, value: &str) -> Result<String, Error> {
        let set = "INSERT INTO settings VALUES ($1, $2)
            ON CONFLICT (name) DO UPDATE SET value = settings.value RETURNING value";
        rows::text(
            &query(set).bind(setting.name()).bind(value).fetch_one(&self.pool).await?,
            "value",
        )
    }
}
