-- Values that the store has never had share a row of the journal. Such a row holds the changes from `first_seq` to
-- `seq`, its `key` is empty, and its `entry` is a JSON Block.
ALTER TABLE journal ADD COLUMN first_seq INTEGER;
