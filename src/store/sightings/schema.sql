-- What iocsync has learnt from logs. Times are microseconds since 1970.

CREATE TABLE logs (
    name     TEXT PRIMARY KEY,
    status   TEXT NOT NULL,             -- JSON LogStatus
    position TEXT NOT NULL              -- JSON: how far each of its files has been read
);

-- The contacts that matched no indicator, for a later one to find.
CREATE TABLE contacts (
    key         BLOB NOT NULL,          -- the value, written so that those inside one indicator are neighbours
    client      TEXT NOT NULL,          -- empty if the log names none
    log         TEXT NOT NULL,
    count       INTEGER NOT NULL,
    blocked     INTEGER NOT NULL,
    got_through INTEGER NOT NULL,
    inbound     INTEGER NOT NULL,
    first_seen  INTEGER NOT NULL,
    last_seen   INTEGER NOT NULL,
    PRIMARY KEY (key, client, log)
) WITHOUT ROWID;

CREATE TABLE sightings (
    indicator TEXT NOT NULL,
    client    TEXT NOT NULL,
    trial     INTEGER NOT NULL,
    changed   INTEGER NOT NULL,
    due       INTEGER,                  -- when its next event is to be sent, if it has anything to tell
    state     TEXT NOT NULL,            -- JSON SightingState
    UNIQUE (indicator, client)
);
CREATE INDEX sightings_due ON sightings (due) WHERE due IS NOT NULL;
CREATE INDEX sightings_by_age ON sightings (changed);
CREATE INDEX sightings_on_trial ON sightings (indicator) WHERE trial;

-- The one batch of events that is on its way to the journal.
CREATE TABLE outbox (
    batch TEXT NOT NULL                 -- JSON Announcements
);

CREATE TABLE hits (
    source TEXT NOT NULL,
    day    INTEGER NOT NULL,
    hits   INTEGER NOT NULL,
    unique_hits INTEGER NOT NULL,       -- those that no other source had
    PRIMARY KEY (source, day)
) WITHOUT ROWID;
