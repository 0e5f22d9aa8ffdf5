CREATE TABLE object_states (
    -- The object's id in `objects`. The row is deleted with the object.
    id    TEXT PRIMARY KEY,
    -- JSON: the Repository that made it, how far its source was followed, and its secrets, encrypted.
    state TEXT NOT NULL
);

-- The events that a Notifier has yet to deliver.
CREATE TABLE deliveries (
    notifier TEXT NOT NULL,
    -- The events of one Notifier are delivered in the order of this number.
    place    BIGINT NOT NULL,
    -- JSON.
    event    TEXT NOT NULL,
    PRIMARY KEY (notifier, place)
);
