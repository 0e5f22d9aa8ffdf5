//! What all replicas must agree on.

use crate::{Error, Store};

#[derive(Debug, Clone, Copy)]
pub enum Setting {
    /// The CA's certificate and key, sealed.
    Authority,
    /// The token for `admin.yaml`, sealed.
    AdminToken,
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
    pub async fn setting(&self, setting: Setting) -> Result<Option<String>, Error> {
        let value = sqlx::query_scalar("SELECT value FROM settings WHERE name = $1");
        Ok(value.bind(setting.name()).fetch_optional(&self.pool()).await?)
    }

    pub async fn set(&self, setting: Setting, value: &str) -> Result<(), Error> {
        let set =
            "INSERT INTO settings VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2";
        sqlx::query(set).bind(setting.name()).bind(value).execute(&self.pool()).await?;
        Ok(())
    }

    /// Returns whether its value was still `old`.
    pub async fn replace(&self, setting: Setting, old: &str, new: &str) -> Result<bool, Error> {
        let set = sqlx::query("UPDATE settings SET value = $3 WHERE name = $1 AND value = $2");
        Ok(set
            .bind(setting.name())
            .bind(old)
            .bind(new)
            .execute(&self.pool())
            .await?
            .rows_affected()
            > 0)
    }

    /// Returns the value that stands: this one, or that of a replica which came first.
    pub async fn set_once(&self, setting: Setting, value: &str) -> Result<String, Error> {
        let set = "INSERT INTO settings VALUES ($1, $2)
            ON CONFLICT (name) DO UPDATE SET value = settings.value RETURNING value";
        Ok(sqlx::query_scalar(set).bind(setting.name()).bind(value).fetch_one(&self.pool()).await?)
    }
}
