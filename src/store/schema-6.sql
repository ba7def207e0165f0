-- The sources' sizes from day to day, and the requests that must not be carried out twice.

-- A day has a row only if the source changed on it.
CREATE TABLE daily_sizes (
    source   INTEGER NOT NULL,          -- in source_names
    day      INTEGER NOT NULL,
    listings INTEGER NOT NULL,          -- at the end of the day
    PRIMARY KEY (source, day)
) WITHOUT ROWID;

-- An earlier day's size is today's without the changes since.
INSERT INTO daily_sizes
SELECT id, day, max(0, listings + (SELECT coalesce(sum(removed - added), 0) FROM turnover AS later
                                   WHERE later.source = id AND later.day > days.day))
FROM (SELECT source, day FROM turnover
      UNION SELECT id, coalesce(unixepoch(control ->> '$.registered', 'start of day'), 0) * 1000000
            FROM sources JOIN source_names USING (name)) AS days
JOIN source_names ON id = days.source
WHERE listings IS NOT NULL;

CREATE TABLE receipts (
    id      TEXT PRIMARY KEY,           -- a digest of the sender and the key that it chose
    request TEXT NOT NULL,              -- a digest of what it asked for
    time    INTEGER NOT NULL,
    result  TEXT                        -- JSON; NULL until it has been carried out
);
CREATE INDEX receipts_by_age ON receipts (time);
