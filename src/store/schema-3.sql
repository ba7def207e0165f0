-- Listings become typed rows, and the journal refers to them instead of copying them. `migrate.rs` moves the data, and
-- then drops the tables that are renamed here.
--
-- A BLOB `key` is a packed `Key`. Other BLOBs hold the Rust type that is named, encoded with postcard. An INTEGER that
-- names a Rust enum is its `Code`.

ALTER TABLE indicators RENAME TO old_indicators;
ALTER TABLE journal RENAME TO old_journal;

-- Every source that has ever listed an indicator. A row is never deleted, since the journal may refer to it.
CREATE TABLE source_names (
    id             INTEGER PRIMARY KEY,
    name           TEXT NOT NULL UNIQUE,
    index_revision INTEGER NOT NULL,        -- rises whenever the source's `row_index` is written
    listings       INTEGER,                 -- how many entries that index has
    changed        INTEGER,                 -- when its listings last made an event
    changed_after  INTEGER                  -- the journal's head just before that
);

-- What one source says about one value. Only `last_seen` changes in place. Any other change makes a new row, and the
-- old one stays for as long as the journal refers to it.
CREATE TABLE listings (
    id           INTEGER PRIMARY KEY,
    source       INTEGER,                   -- in source_names
    key          BLOB,
    confidence   INTEGER,                   -- Confidence
    reason       TEXT,
    first_seen   INTEGER,
    last_seen    INTEGER,
    tags         BLOB,                      -- Vec<String>
    publishers   BLOB,                      -- Vec<String>
    source_count INTEGER,
    extra        TEXT                       -- JSON Extra
);

-- The ids of each source's live listings, with the hashes of the feed rows that they came from. A poll reads all of
-- its own source's, so thousands share a row.
CREATE TABLE row_index (
    source  INTEGER NOT NULL,               -- in source_names
    part    INTEGER NOT NULL,
    entries BLOB NOT NULL,                  -- Vec<PackedEntry>
    UNIQUE (source, part)
);

-- One narrow row for each value, with all that most lists need to know.
CREATE TABLE indicators (
    key          BLOB PRIMARY KEY,
    standing     INTEGER,                   -- Standing
    protected    BLOB,                      -- TEXT, why all of it is protected; or a Vec<String> of its protected parts
    listings     BLOB,                      -- Vec<ListingRef>; once removed, the last that it had
    confidence   INTEGER,                   -- this and the next two are the Summary of its listings
    tags         BLOB,
    source_count INTEGER,
    created      INTEGER,
    last_seq     INTEGER,                   -- its latest row in indicator_changes
    covered_by   BLOB                       -- Vec<SourceId> of the ranges or parents around it, if a filter asks
) WITHOUT ROWID;

-- How often the indicators of each type have changed, so that a list can tell that it need not be rebuilt.
CREATE TABLE revisions (
    type    INTEGER PRIMARY KEY,            -- IndicatorType
    members INTEGER NOT NULL,
    sources INTEGER NOT NULL,
    details INTEGER NOT NULL
);

-- The journal. Each segment is a run of seqs that one transaction gave out.
CREATE TABLE segments (
    first_seq INTEGER PRIMARY KEY,
    last_seq  INTEGER NOT NULL,
    id        BLOB NOT NULL,                -- random; the ids of its events are derived from it
    time      INTEGER NOT NULL,
    version   INTEGER NOT NULL,
    added     INTEGER NOT NULL UNIQUE,      -- TAXII's date_added for first_seq; each later seq is a microsecond later
    backfill  INTEGER NOT NULL,
    audience  TEXT,                         -- the one sink that it is for, if it is not for all
    content   TEXT NOT NULL                 -- JSON Content
);

-- An indicator's latest change is kept for as long as the indicator is.
CREATE TABLE indicator_changes (
    seq       INTEGER PRIMARY KEY,
    action    INTEGER,                      -- Action
    cause     INTEGER,                      -- Cause
    prior     INTEGER,                      -- the same indicator's previous change
    created   INTEGER,                      -- NULL if it is the segment's version
    last_seen INTEGER,                      -- as it was then, since the listings' may have moved
    after     BLOB,                         -- StateRef
    before    BLOB,                         -- StateRef
    id        BLOB                          -- set only if an earlier format gave the event its id
);

-- Changes that hold a copy of their record: those of reports, and those that an earlier format wrote for one sink.
CREATE TABLE copied_changes (
    seq     INTEGER PRIMARY KEY,
    id      BLOB NOT NULL,
    action  INTEGER NOT NULL,               -- Action
    cause   INTEGER,                        -- Cause
    prior   INTEGER,                        -- the same report's previous change
    created INTEGER NOT NULL,
    key     TEXT NOT NULL,
    entry   TEXT NOT NULL,                  -- JSON Entry
    before  TEXT                            -- JSON Entry
);

ALTER TABLE sinks ADD COLUMN bookmark TEXT;     -- JSON Bookmark: how far it has got in a load
ALTER TABLE sinks ADD COLUMN collection TEXT;   -- JSON CollectionStart, for a TAXII collection

-- A refused event is copied, so that it can be listed and sent again whatever is pruned from the journal.
ALTER TABLE refused ADD COLUMN key TEXT;
ALTER TABLE refused ADD COLUMN event TEXT;      -- JSON StoredEvent
ALTER TABLE refused ADD COLUMN overtaken INTEGER;   -- set once a later event of the same record has been delivered

ALTER TABLE sources ADD COLUMN sizes TEXT;      -- JSON Sizes
ALTER TABLE sources ADD COLUMN control TEXT;    -- JSON SourceControl
ALTER TABLE sinks ADD COLUMN control TEXT;      -- JSON SinkControl
ALTER TABLE held ADD COLUMN regrade INTEGER;    -- set if the source already lists the value, with another grade or tags

CREATE TABLE blocks (
    key     TEXT NOT NULL,
    sink    TEXT NOT NULL,                  -- empty if the block is for every list
    reason  TEXT,
    created INTEGER NOT NULL,
    until   INTEGER,
    PRIMARY KEY (key, sink)
);

-- It is never pruned.
CREATE TABLE audit (
    id    INTEGER PRIMARY KEY,
    time  INTEGER NOT NULL,
    entry TEXT NOT NULL                     -- JSON Audit
);

-- Each protection file as it was last accepted, which stays in force while an edit is held or invalid.
CREATE TABLE protection_files (
    path    TEXT PRIMARY KEY,
    digest  TEXT NOT NULL,
    entries INTEGER NOT NULL,
    peak    TEXT NOT NULL,                  -- JSON FilePeak
    hold    TEXT,                           -- JSON FileHold
    text    TEXT NOT NULL
);

-- The entries of each source with `protects`, as they were last accepted.
CREATE TABLE protection_entries (
    source TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    key    BLOB NOT NULL,
    PRIMARY KEY (source, key)
) WITHOUT ROWID;

-- The pieces in which some sources get their indicators, each of which is fetched once: a STIX object, a MISP event or
-- a cluster. The source's listings are made from them.
CREATE TABLE parts (
    number  INTEGER PRIMARY KEY,
    source  TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    id      TEXT NOT NULL,
    date    INTEGER NOT NULL,               -- of the version that is stored
    expires INTEGER,
    UNIQUE (source, id)
);
CREATE INDEX parts_by_expiry ON parts (source, expires) WHERE expires IS NOT NULL;

CREATE TABLE part_rows (
    part    INTEGER NOT NULL REFERENCES parts ON DELETE CASCADE,
    key     BLOB NOT NULL,
    listing BLOB NOT NULL                   -- ListingColumns
);
CREATE INDEX part_rows_by_part ON part_rows (part);
CREATE INDEX part_rows_by_key ON part_rows (key);

-- The values whose parts have changed since the source's listings last matched them.
CREATE TABLE changed_keys (
    source  TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    key     BLOB NOT NULL,
    expired INTEGER NOT NULL,               -- whether the change was that a part expired
    PRIMARY KEY (source, key)
) WITHOUT ROWID;

-- What the sources with `enforce = false` list. None of it is an indicator, so no output can have it.
CREATE TABLE trial_entries (
    key     BLOB NOT NULL,
    source  INTEGER NOT NULL,               -- in source_names
    added   INTEGER NOT NULL,
    listing BLOB NOT NULL,                  -- ListingColumns
    PRIMARY KEY (key, source)
) WITHOUT ROWID;

-- How each source's listings changed on each day, apart from its first sync.
CREATE TABLE turnover (
    source  INTEGER NOT NULL,               -- in source_names
    day     INTEGER NOT NULL,
    added   INTEGER NOT NULL,
    removed INTEGER NOT NULL,
    earlier INTEGER NOT NULL,               -- how often a second source listed a value that only this one had
    later   INTEGER NOT NULL,               -- how often it listed a value that another had already
    PRIMARY KEY (source, day)
) WITHOUT ROWID;
