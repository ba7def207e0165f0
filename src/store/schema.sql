-- Times are microseconds since 1970. Columns marked JSON hold the serialized Rust type named.

CREATE TABLE meta (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL                 -- JSON
) WITHOUT ROWID;

-- Scanned in key order beside a sorted snapshot. A row is written only when it changes.
CREATE TABLE indicators (
    key       TEXT PRIMARY KEY,
    standing  TEXT NOT NULL,            -- live, historical or removed
    listings  TEXT NOT NULL,            -- JSON Listings; once removed, the last that it had
    protected TEXT,
    created   INTEGER NOT NULL,
    version   INTEGER NOT NULL,
    last_seq  INTEGER NOT NULL          -- the head of its chain in the journal
) WITHOUT ROWID;

-- Records of every other kind.
CREATE TABLE reports (
    key          TEXT NOT NULL UNIQUE,
    kind         TEXT NOT NULL,
    date         INTEGER NOT NULL,      -- the service's date for it, or else when it was stored
    upstream_id  TEXT,                  -- a victim's, which its key lacks if it first came without one
    natural_id   TEXT,                  -- recognises a victim that comes without an id
    wants_detail INTEGER NOT NULL,      -- 0, or how urgently its detail is to be fetched
    detail_as_of INTEGER,               -- its modification time when the detail was last fetched
    created      INTEGER NOT NULL,
    last_seq     INTEGER NOT NULL,
    entry        TEXT NOT NULL          -- JSON Entry
);
CREATE INDEX reports_by_date ON reports (kind, date);
CREATE INDEX reports_by_upstream_id ON reports (upstream_id) WHERE upstream_id IS NOT NULL;
CREATE INDEX reports_by_natural_id ON reports (natural_id) WHERE natural_id IS NOT NULL;
CREATE INDEX reports_wanting_detail ON reports (kind, wants_detail, date) WHERE wants_detail > 0;

CREATE TABLE journal (
    seq      INTEGER PRIMARY KEY AUTOINCREMENT,
    id       BLOB NOT NULL,
    time     INTEGER NOT NULL,
    version  INTEGER NOT NULL,
    created  INTEGER NOT NULL,
    action   TEXT NOT NULL,
    cause    TEXT,
    backfill INTEGER NOT NULL,
    audience TEXT,                      -- the one sink that it is for, if not for all
    prior    INTEGER,                   -- the same key's previous change, in place of an index
    key      TEXT NOT NULL,
    entry    TEXT NOT NULL,             -- JSON Entry
    before   TEXT                       -- JSON Entry
);

CREATE TABLE daily_changes (
    day     INTEGER PRIMARY KEY,
    added   INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    removed INTEGER NOT NULL
);

CREATE TABLE sources (
    name   TEXT PRIMARY KEY,
    type   TEXT NOT NULL,
    cursor TEXT,                        -- JSON, by source type
    hold   TEXT,                        -- JSON Hold
    status TEXT NOT NULL                -- JSON SourceStatus
);

-- What the shrink guard is holding back.
CREATE TABLE held (
    source  TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    key     TEXT NOT NULL,
    cause   TEXT,                       -- set for a removal
    listing TEXT,                       -- JSON Listing, set for an addition
    since   INTEGER NOT NULL,
    polls   INTEGER NOT NULL,
    round   INTEGER NOT NULL,           -- the version of the last merge that held it
    PRIMARY KEY (source, key)
) WITHOUT ROWID;

CREATE TABLE gaps (
    id           INTEGER PRIMARY KEY,
    source       TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    start        INTEGER NOT NULL,
    end          INTEGER NOT NULL,
    reason       TEXT NOT NULL,
    rows         INTEGER,
    acknowledged INTEGER NOT NULL
);

-- Samples of the rows that could not be read.
CREATE TABLE rejects (
    source TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    sample TEXT NOT NULL,
    reason TEXT NOT NULL,
    time   INTEGER NOT NULL,
    UNIQUE (source, sample)
);

CREATE TABLE backfills (
    source   TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    request  TEXT NOT NULL,             -- the range as the user wrote it
    progress TEXT NOT NULL,             -- JSON, by source type
    PRIMARY KEY (source, request)
);

CREATE TABLE sinks (
    name       TEXT PRIMARY KEY,
    type       TEXT NOT NULL,
    position   INTEGER,                 -- the last seq delivered; NULL for a list
    filters    TEXT NOT NULL,           -- JSON Filters
    checkpoint TEXT,                    -- JSON, by sink type
    status     TEXT NOT NULL,           -- JSON SinkStatus
    refreshed  INTEGER NOT NULL,
    left_at    INTEGER                  -- when it left the config
);

-- Events that a receiver refused. Their journal rows are kept.
CREATE TABLE refused (
    sink   TEXT NOT NULL REFERENCES sinks ON DELETE CASCADE,
    seq    INTEGER NOT NULL,
    reason TEXT NOT NULL,
    time   INTEGER NOT NULL,
    retry  INTEGER NOT NULL,
    PRIMARY KEY (sink, seq)
) WITHOUT ROWID;

CREATE TABLE allowances (
    key     TEXT PRIMARY KEY,
    reason  TEXT,
    created INTEGER NOT NULL,
    until   INTEGER
);

-- Every call to the API, entered before it is made.
CREATE TABLE ledger (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    time    INTEGER NOT NULL,
    cost    INTEGER NOT NULL,
    settled INTEGER NOT NULL
);
CREATE INDEX ledger_by_time ON ledger (time);

-- What other commands ask of the running daemon.
CREATE TABLE requests (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    request TEXT NOT NULL,              -- JSON Request
    answer  TEXT                        -- JSON Answer
);

-- The STIX objects of TAXII collections, each of which is a sink.
CREATE TABLE objects (
    sink    TEXT NOT NULL REFERENCES sinks ON DELETE CASCADE,
    added   INTEGER NOT NULL,
    type    TEXT NOT NULL,
    id      TEXT NOT NULL,
    version INTEGER NOT NULL,
    lasting INTEGER NOT NULL,
    json    TEXT NOT NULL,
    UNIQUE (sink, added),
    UNIQUE (sink, id, version)
);
CREATE INDEX objects_that_age ON objects (added) WHERE NOT lasting;

-- Which clients fetch which served lists.
CREATE TABLE fetches (
    sink   TEXT NOT NULL REFERENCES sinks ON DELETE CASCADE,
    client TEXT NOT NULL,
    first  INTEGER NOT NULL,
    last   INTEGER NOT NULL,
    count  INTEGER NOT NULL,
    UNIQUE (sink, client)
);
