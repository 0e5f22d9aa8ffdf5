-- Which Kubernetes cluster each of the hub's clusters is.
CREATE TABLE cluster_identities (
    cluster_id TEXT PRIMARY KEY REFERENCES clusters (id) ON DELETE CASCADE,
    -- Null until an agent has told it.
    identity   TEXT,
    -- When it was last declared rebuilt.
    rebuilt    BIGINT
);

-- The clusters that a token names. A later cluster of the same name has another id.
CREATE TABLE token_clusters (
    token_id   TEXT NOT NULL REFERENCES tokens (id) ON DELETE CASCADE,
    cluster_id TEXT NOT NULL REFERENCES clusters (id) ON DELETE CASCADE,
    PRIMARY KEY (token_id, cluster_id)
);
CREATE INDEX token_clusters_by_cluster ON token_clusters (cluster_id);

-- A token could name only clusters that existed, so a younger cluster is not the one that it named.
INSERT INTO token_clusters
SELECT tokens.id, clusters.id FROM tokens JOIN clusters
    ON clusters.created <= tokens.created
    AND REPLACE(tokens.clusters, '"' || clusters.name || '"', '') <> tokens.clusters
WHERE tokens.clusters <> 'null';
