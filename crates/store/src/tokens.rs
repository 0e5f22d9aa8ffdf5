//! Hub tokens, and sessions, which are tokens that stand for an ID token.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_api::v1::Token;
use towline_api::{Claims, ClusterId, Digest, TokenId, User};

use crate::database::{Row, query};
use crate::transaction::RecordKind;
use crate::{Error, Revision, Store, rows};

/// A hub token as it is stored, without its secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TokenRecord {
    /// The token's id, permissions and lifetime.
    pub token: Token,
    /// The digest of the token's secret.
    pub digest: Digest,
    /// The session's details, if the token was issued in exchange for an ID token.
    pub session: Option<Session>,
    /// The clusters that the token's cluster names referred to when it was made, if they still exist.
    pub cluster_ids: Vec<ClusterId>,
}

/// What a session keeps of the ID token that it was issued for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    /// The ID token's claims, which Grants are matched against.
    pub claims: Claims,
    /// Whether the session gets the hub role that its Grants give.
    pub with_role: bool,
    /// The session that this session was made from. Removing the parent removes this session too.
    #[serde(skip)]
    pub parent: Option<TokenId>,
}

impl TokenRecord {
    pub(crate) fn read(row: &Row) -> Result<Self, Error> {
        let id = rows::text(row, "id")?;
        let parent = rows::optional_text(row, "parent")?;
        let token = Token {
            id,
            name: rows::optional_text(row, "name")?,
            user: rows::optional_text(row, "user_name")?.unwrap_or_else(|| User::of_token(id)),
            issuer: rows::optional_text(row, "issuer")?,
            groups: rows::json(row, "group_names")?,
            clusters: rows::json(row, "clusters")?,
            role: rows::json(row, "hub_role")?,
            created: rows::time(row, "created")?,
            created_by: rows::optional_text(row, "created_by")?,
            expires: rows::optional_time(row, "expires")?,
        };
        let session = rows::json::<Option<Session>>(row, "session")?
            .map(|session| Session { parent, ..session });
        Ok(Self { token, digest: rows::text(row, "digest")?, session, cluster_ids: Vec::new() })
    }
}

/// Returns empty text for `None`, which the statement's `NULLIF` turns into null.
fn text_or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Store {
    /// Reads the tokens that have changed `since` a revision, or all of them.
    pub(crate) async fn read_tokens(
        &self,
        since: Option<Revision>,
    ) -> Result<Vec<TokenRecord>, Error> {
        let mut records = self
            .read("SELECT * FROM tokens", "id", RecordKind::Token, since, TokenRecord::read)
            .await?;
        // These rows were stored together with their tokens, so reading them second misses none.
        let read = |row: &Row| Ok((rows::text(row, "token_id")?, rows::text(row, "cluster_id")?));
        let mut ids: HashMap<TokenId, Vec<ClusterId>> = HashMap::new();
        for (token, cluster) in self
            .read("SELECT * FROM token_clusters", "token_id", RecordKind::Token, since, read)
            .await?
        {
            ids.entry(token).or_default().push(cluster);
        }
        for record in &mut records {
            record.cluster_ids = ids.remove(&record.token.id).unwrap_or_default();
        }
        Ok(records)
    }

    /// Stores a token. Returns false, and adds nothing, for a session whose Issuer or parent no longer exists.
    pub async fn add_token(&self, record: &TokenRecord) -> Result<bool, Error> {
        let TokenRecord { token, digest, session, cluster_ids } = record;
        let parent = session.as_ref().and_then(|session| session.parent).map(|id| id.to_string());
        let mut change = self.change().await?;
        let issuer = token.issuer.as_ref().map(|name| format!("issuer/{name}"));
        for (count, id) in [
            ("SELECT COUNT(*) FROM objects WHERE id = $1", &issuer),
            ("SELECT COUNT(*) FROM tokens WHERE id = $1", &parent),
        ] {
            if let Some(id) = id
                && query(count).bind(id.as_str()).fetch_number(&mut change.transaction).await? == 0
            {
                return Ok(false);
            }
        }
        query(
            "INSERT INTO tokens VALUES ($1, $2, $3, $4, $5, $6, NULLIF($7, -1), NULLIF($8, ''),
                NULLIF($9, ''), NULLIF($10, ''), NULLIF($11, ''), NULLIF($12, ''), $13)",
        )
        .bind(token.id.to_string())
        .bind(digest.to_string())
        .bind(rows::to_json(&token.groups))
        .bind(rows::to_json(&token.clusters))
        .bind(rows::to_json(&token.role))
        .bind(token.created.as_millisecond())
        .bind(token.expires.map_or(-1, Timestamp::as_millisecond))
        .bind(text_or_empty(token.name.as_ref()))
        .bind(text_or_empty(token.created_by.as_ref()))
        .bind(text_or_empty(token.issuer.as_ref()))
        .bind(text_or_empty(session.as_ref().map(|_| &token.user)))
        .bind(text_or_empty(parent))
        .bind(rows::to_json(session))
        .execute(&mut change.transaction)
        .await?;
        for cluster in cluster_ids {
            query("INSERT INTO token_clusters SELECT $1, id FROM clusters WHERE id = $2 ON CONFLICT DO NOTHING")
                .bind(token.id.to_string())
                .bind(cluster.to_string())
                .execute(&mut change.transaction)
                .await?;
        }
        change.commit_with_change(RecordKind::Token, token.id.to_string()).await.map(|()| true)
    }

    /// Removes a token, and the sessions that were made from it.
    pub async fn remove_token(&self, id: TokenId) -> Result<(), Error> {
        let mut change = self.change().await?;
        change.delete_tokens("id = $1 OR parent = $1", &id.to_string()).await?;
        change.commit().await
    }

    /// Deletes hub tokens and join tokens that expired before `cutoff`, and sessions that expired before
    /// `session_cutoff`.
    pub async fn prune_expired_tokens(
        &self,
        cutoff: Timestamp,
        session_cutoff: Timestamp,
    ) -> Result<(), Error> {
        for (statement, cutoff) in [
            ("DELETE FROM tokens WHERE expires < $1", cutoff),
            ("DELETE FROM tokens WHERE expires < $1 AND issuer IS NOT NULL", session_cutoff),
            ("DELETE FROM join_tokens WHERE expires < $1", cutoff),
        ] {
            query(statement).bind(cutoff.as_millisecond()).execute(&self.pool).await?;
        }
        Ok(())
    }
}
