CREATE TABLE objects (
    -- KIND/NAME
    id   TEXT PRIMARY KEY,
    -- JSON, as it is applied.
    body TEXT NOT NULL
);

ALTER TABLE tokens ADD COLUMN name TEXT;
ALTER TABLE tokens ADD COLUMN created_by TEXT;
-- For a session: its Issuer's name, its holder, and the session that it was made from.
ALTER TABLE tokens ADD COLUMN issuer TEXT;
ALTER TABLE tokens ADD COLUMN user_name TEXT;
ALTER TABLE tokens ADD COLUMN parent TEXT;
-- JSON: null, or a session's claims and whether it has a role.
ALTER TABLE tokens ADD COLUMN session TEXT NOT NULL DEFAULT 'null';

-- A row holds up to a second of one replica's events.
CREATE TABLE audit (
    id        TEXT PRIMARY KEY,
    -- When the first and the last of its requests came.
    earliest  BIGINT NOT NULL,
    latest    BIGINT NOT NULL,
    -- 1 for callers who may do nothing. They have a share of their own, so they push nobody out.
    strangers BIGINT NOT NULL,
    bytes     BIGINT NOT NULL,
    events    TEXT NOT NULL
);
CREATE INDEX audit_by_time ON audit (latest, id, strangers, bytes, earliest);
