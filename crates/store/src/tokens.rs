//! Hub tokens.

use jiff::Timestamp;
use sqlx::any::AnyRow;
use towline_api::v1::Token;
use towline_api::{Digest, TokenId, User};

use crate::changes::Kind;
use crate::{Error, Store, rows};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TokenRecord {
    pub token: Token,
    pub digest: Digest,
}

impl TokenRecord {
    pub(crate) fn read(row: &AnyRow) -> Result<Self, Error> {
        let id = rows::text(row, "id")?;
        let token = Token {
            id,
            user: User::of_token(id),
            groups: rows::json(row, "group_names")?,
            clusters: rows::json(row, "clusters")?,
            role: rows::json(row, "hub_role")?,
            created: rows::time(row, "created")?,
            expires: rows::optional_time(row, "expires")?,
        };
        Ok(Self { token, digest: rows::text(row, "digest")? })
    }
}

impl Store {
    pub async fn add_token(&self, record: &TokenRecord) -> Result<(), Error> {
        let TokenRecord { token, digest } = record;
        let mut change = self.change().await?;
        sqlx::query("INSERT INTO tokens VALUES ($1, $2, $3, $4, $5, $6, $7)")
            .bind(token.id.to_string())
            .bind(digest.to_string())
            .bind(rows::to_json(&token.groups))
            .bind(rows::to_json(&token.clusters))
            .bind(rows::to_json(&token.role))
            .bind(token.created.as_millisecond())
            .bind(token.expires.map(Timestamp::as_millisecond))
            .execute(&mut *change.transaction)
            .await?;
        change.commit_touching(Kind::Token, token.id.to_string()).await
    }

    pub async fn remove_token(&self, id: TokenId) -> Result<(), Error> {
        let mut change = self.change().await?;
        let delete = sqlx::query("DELETE FROM tokens WHERE id = $1").bind(id.to_string());
        delete.execute(&mut *change.transaction).await?;
        change.commit_touching(Kind::Token, id.to_string()).await
    }

    /// Forgets hub tokens and join tokens that expired before `cutoff`.
    pub async fn forget_expired(&self, cutoff: Timestamp) -> Result<(), Error> {
        for statement in
            ["DELETE FROM tokens WHERE expires < $1", "DELETE FROM join_tokens WHERE expires < $1"]
        {
            sqlx::query(statement).bind(cutoff.as_millisecond()).execute(&self.pool()).await?;
        }
        Ok(())
    }
}
