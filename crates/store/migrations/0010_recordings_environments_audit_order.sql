CREATE TABLE recordings (
    -- The id of the session's request.
    id          TEXT PRIMARY KEY,
    began       BIGINT NOT NULL,
    updated     BIGINT NOT NULL,
    user_name   TEXT NOT NULL,
    bytes       BIGINT NOT NULL,
    -- 1 if its parts are in recording_parts, and 0 if they are in a folder or a bucket.
    in_database BIGINT NOT NULL,
    -- JSON: who, where and how it ended. It holds no output, and no argument of the command.
    summary     TEXT NOT NULL
);
CREATE INDEX recordings_by_time ON recordings (began, id);
CREATE INDEX recordings_by_user ON recordings (user_name, bytes);

CREATE TABLE recording_parts (
    id     TEXT NOT NULL,
    number BIGINT NOT NULL,
    -- Encrypted, in base64.
    data   TEXT NOT NULL,
    PRIMARY KEY (id, number)
);

-- The namespaces that the hub has made for CI environments. A row outlasts its Grant.
CREATE TABLE environments (
    cluster_id TEXT NOT NULL REFERENCES clusters (id) ON DELETE CASCADE,
    namespace  TEXT NOT NULL,
    grant_name TEXT NOT NULL,
    expires    BIGINT NOT NULL,
    -- JSON: what users are shown, and the proof that the namespace is the hub's.
    record     TEXT NOT NULL,
    PRIMARY KEY (cluster_id, namespace)
);
CREATE INDEX environments_by_time ON environments (expires);

-- Numbers the batches of the audit log without a gap, in the order in which they were committed.
CREATE TABLE audit_order (
    place BIGINT PRIMARY KEY,
    id    TEXT NOT NULL UNIQUE REFERENCES audit (id) ON DELETE CASCADE
);
CREATE TABLE audit_places (latest BIGINT NOT NULL);
INSERT INTO audit_places VALUES (0);

CREATE TABLE audit_sinks (
    -- The AuditSink's id in `objects`.
    id      TEXT PRIMARY KEY,
    -- The place of the last batch that was delivered.
    place   BIGINT NOT NULL,
    -- Why the last delivery failed. It is empty after a success.
    problem TEXT NOT NULL
);
