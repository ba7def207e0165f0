-- The contacts move into chunks, which `sorted_chunks.rs` describes. `contacts.rs` moves them.
CREATE TABLE contact_chunks (
    last BLOB UNIQUE,
    rows BLOB
);

-- The exchanges that may get more lines, encoded with postcard.
ALTER TABLE logs ADD COLUMN exchanges BLOB;
