PRAGMA foreign_keys = OFF;
BEGIN TRANSACTION;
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
INSERT INTO "contacts" VALUES(X'016578616D706C652E6C617465722E','10.0.0.6','dns',1,0,0,0,1798855041039821,1798855041039821);
CREATE TABLE hits (
    source TEXT NOT NULL,
    day    INTEGER NOT NULL,
    hits   INTEGER NOT NULL,
    unique_hits INTEGER NOT NULL,       -- those that no other source had
    PRIMARY KEY (source, day)
) WITHOUT ROWID;
INSERT INTO "hits" VALUES('',1798848000000000,3,0);
INSERT INTO "hits" VALUES('steady',1798848000000000,3,3);
CREATE TABLE logs (
    name     TEXT PRIMARY KEY,
    status   TEXT NOT NULL,             -- JSON LogStatus
    position TEXT NOT NULL              -- JSON: how far each of its files has been read
);
INSERT INTO "logs" VALUES('dns','{"lines":4,"unrecognised_lines":0,"dropped_lines":0,"invalid_clients":0,"refused":0,"hits":3,"dropped_hits":0,"evicted_contacts":0,"last_line":"2027-01-02T01:57:21.039821Z","error":null}','[{"path":"/proc/self/cwd/dns.log","offset":210,"samples":[9418089592814151120,9418089592814151120],"modified":"2027-01-02T01:57:21.039821Z","last_used":null}]');
CREATE TABLE outbox (
    batch TEXT NOT NULL                 -- JSON Announcements
);
CREATE TABLE sightings (
    indicator TEXT NOT NULL,
    client    TEXT NOT NULL,
    trial     INTEGER NOT NULL,
    changed   INTEGER NOT NULL,
    due       INTEGER,                  -- when its next event is to be sent, if it has anything to tell
    state     TEXT NOT NULL,            -- JSON SightingState
    UNIQUE (indicator, client)
);
INSERT INTO "sightings" VALUES('domain:steady0.example','10.0.0.5',0,1798855041102712,NULL,'{"hits":{"indicator":"domain:steady0.example","client":"10.0.0.5","value":"www.steady0.example","log":"dns","sources":["steady"],"reason":null,"tlp":null,"trial":false,"retro":false,"tally":{"count":3,"blocked":0,"got_through":0,"inbound":0,"first_seen":"2027-01-02T01:57:21.039821Z","last_seen":"2027-01-02T01:57:21.039821Z"}},"created":"2027-01-02T01:57:21.102712Z","changed":"2027-01-02T01:57:21.102712Z","due":null,"last_event":["2027-01-02T01:57:21.104059Z",{"sources":["steady"],"record":{"sighting":{"value":"www.steady0.example","indicator":"domain:steady0.example","client":"10.0.0.5","count":3,"first_seen":"2027-01-02T01:57:21.039821Z","last_seen":"2027-01-02T01:57:21.039821Z","log":"dns"}}}],"recent_events":1}');
CREATE INDEX sightings_due ON sightings (due) WHERE due IS NOT NULL;
CREATE INDEX sightings_by_age ON sightings (changed);
CREATE INDEX sightings_on_trial ON sightings (indicator) WHERE trial;
COMMIT;
PRAGMA application_id = 0;
PRAGMA user_version = 1;
