-- Times are milliseconds since the Unix epoch. Secrets are stored as SHA-256 digests.

CREATE TABLE clusters (
    id      TEXT PRIMARY KEY,
    name    TEXT NOT NULL UNIQUE,
    labels  TEXT NOT NULL,
    created BIGINT NOT NULL,
    -- When it was last known to have a link.
    seen    BIGINT
);

CREATE TABLE agents (
    id         TEXT PRIMARY KEY,
    cluster_id TEXT NOT NULL REFERENCES clusters (id) ON DELETE CASCADE,
    -- The oldest generation of its certificate that is still accepted.
    generation BIGINT NOT NULL,
    enrolled   BIGINT NOT NULL
);
CREATE INDEX agents_by_cluster ON agents (cluster_id);

CREATE TABLE join_tokens (
    id         TEXT PRIMARY KEY,
    cluster_id TEXT NOT NULL REFERENCES clusters (id) ON DELETE CASCADE,
    digest     TEXT NOT NULL,
    expires    BIGINT NOT NULL,
    -- Both are set when the token is used: the digest of the agent's public key, and its id.
    used_key   TEXT,
    used_by    TEXT
);
CREATE INDEX join_tokens_by_cluster ON join_tokens (cluster_id);

CREATE TABLE tokens (
    id          TEXT PRIMARY KEY,
    digest      TEXT NOT NULL,
    -- JSON: a list of groups, a list of cluster names or null, a role or null.
    group_names TEXT NOT NULL,
    clusters    TEXT NOT NULL,
    hub_role    TEXT NOT NULL,
    created     BIGINT NOT NULL,
    expires     BIGINT
);
