CREATE TABLE addon_histories (
    -- The Addon's id in `objects`.
    id      TEXT PRIMARY KEY,
    -- JSON: its revisions, and what became of each.
    history TEXT NOT NULL
);

-- What `addon_sources` held for each earlier revision that is still in a history.
CREATE TABLE addon_revisions (
    name     TEXT NOT NULL,
    revision TEXT NOT NULL,
    sealed   TEXT NOT NULL,
    PRIMARY KEY (name, revision)
);
