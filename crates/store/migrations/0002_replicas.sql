-- One row. Every change raises `latest` first, so changes commit in the order of their revisions.
CREATE TABLE revisions (
    latest    BIGINT NOT NULL,
    -- Changes up to this revision are no longer listed.
    forgotten BIGINT NOT NULL
);
INSERT INTO revisions VALUES (0, 0);

-- Which clusters and tokens each revision touched, for hubs to read again.
CREATE TABLE changes (
    revision BIGINT NOT NULL,
    kind     TEXT NOT NULL,
    id       TEXT NOT NULL
);
CREATE INDEX changes_by_revision ON changes (revision);

-- What replicas must agree on. Secrets among them are sealed.
CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE replicas (
    id      TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    -- Counts up while it lives, so that no two clocks need agree.
    beat    BIGINT NOT NULL
);

CREATE TABLE leases (
    link_id    TEXT PRIMARY KEY,
    cluster_id TEXT NOT NULL REFERENCES clusters (id) ON DELETE CASCADE,
    replica_id TEXT NOT NULL REFERENCES replicas (id) ON DELETE CASCADE,
    -- The revision that granted it.
    fence      BIGINT NOT NULL,
    version    TEXT NOT NULL,
    enrolled   BIGINT NOT NULL
);
CREATE INDEX leases_by_cluster ON leases (cluster_id);
CREATE INDEX leases_by_replica ON leases (replica_id);
