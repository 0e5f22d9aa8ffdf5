-- Its spec is in `objects`.
CREATE TABLE planes (
    cluster_id TEXT PRIMARY KEY REFERENCES clusters (id) ON DELETE CASCADE,
    -- JSON: what has been asked of it, and how far that has come.
    wishes     TEXT NOT NULL,
    status     TEXT NOT NULL,
    -- Its keys, encrypted.
    sealed     TEXT NOT NULL,
    -- The replica that runs its flow, while one runs.
    runner     TEXT
);

CREATE TABLE extension_reports (
    name   TEXT PRIMARY KEY,
    report TEXT NOT NULL,
    seen   BIGINT NOT NULL
);

-- For a plane's worker: its node's name.
ALTER TABLE join_tokens ADD COLUMN node TEXT;
ALTER TABLE agents ADD COLUMN node TEXT;
