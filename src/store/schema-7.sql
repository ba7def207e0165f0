-- Listings, changes and indicators move into chunks, as `chunks.rs` and `sorted_chunks.rs` describe.
-- `migrate/chunked.rs` moves them.

-- Each row in a chunk is a listing's Key and its ListingColumns. Only `last_seen` changes in place. Any other change
-- makes a new listing, and the old one stays for as long as the journal refers to it.
CREATE TABLE listing_chunks (
    last INTEGER PRIMARY KEY,
    rows BLOB
);

-- Each row in a chunk is an IndicatorChange, by its seq. A chunk lies within one segment.
CREATE TABLE change_chunks (
    last INTEGER PRIMARY KEY,
    rows BLOB
);

CREATE TABLE long_fields (
    digest TEXT NOT NULL UNIQUE,
    value  BLOB NOT NULL                -- a String or a Vec<String>
);

-- While a filter has `min_sources`, this has the hash of every name that may have a listed name beneath it.
CREATE TABLE parents (
    hash INTEGER PRIMARY KEY
);

-- Each row in a chunk is an indicator's Key and its Fields.
CREATE TABLE indicator_chunks (
    last BLOB UNIQUE,
    rows BLOB
);
