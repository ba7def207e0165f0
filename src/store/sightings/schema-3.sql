-- What ranking and filtering need of each sighting, in an index, so that neither reads the large `state`.

ALTER TABLE sightings ADD COLUMN last_seen INTEGER;
ALTER TABLE sightings ADD COLUMN brief BLOB;        -- Brief, encoded with postcard
CREATE INDEX sightings_in_brief ON sightings (last_seen, brief);
