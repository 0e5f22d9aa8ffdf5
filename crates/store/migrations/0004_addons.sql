CREATE TABLE addon_sources (
    name   TEXT PRIMARY KEY,
    -- The Addon's whole spec, encrypted. Empty once it is deleted, which is the only thing that
    -- makes a hub tell agents so: one that is restored from an older backup says nothing.
    sealed TEXT NOT NULL,
    -- JSON: null, or the last settings of one that is deleted, which an agent may not have had yet.
    last   TEXT NOT NULL
);

CREATE TABLE addon_reports (
    cluster_id TEXT PRIMARY KEY REFERENCES clusters (id) ON DELETE CASCADE,
    -- JSON: its agent's last word on each addon.
    reports    TEXT NOT NULL
);
