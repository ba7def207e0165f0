PRAGMA foreign_keys = OFF;
BEGIN TRANSACTION;
CREATE TABLE allowances (
    key     TEXT PRIMARY KEY,
    reason  TEXT,
    created INTEGER NOT NULL,
    until   INTEGER
);
INSERT INTO "allowances" VALUES('domain:steady5.example','Ours',1798855040964999,NULL);
CREATE TABLE audit (
    id    INTEGER PRIMARY KEY,
    time  INTEGER NOT NULL,
    entry TEXT NOT NULL                     -- JSON Audit
);
INSERT INTO "audit" VALUES(1,1798855040702690,'{"time":"2027-01-02T01:57:20.70269Z","operation":"approve","subject":"source waived","user":"root","title":"root approved source waived"}');
INSERT INTO "audit" VALUES(2,1798855040908898,'{"time":"2027-01-02T01:57:20.908898Z","operation":"block","subject":"blocked.example","user":"root","reason":"By hand","title":"root blocked blocked.example","detail":"until removed"}');
INSERT INTO "audit" VALUES(3,1798855040964999,'{"time":"2027-01-02T01:57:20.964999Z","operation":"allow","subject":"steady5.example","user":"root","reason":"Ours","title":"root allowed steady5.example","detail":"until removed"}');
INSERT INTO "audit" VALUES(4,1798855041167568,'{"time":"2027-01-02T01:57:21.167568Z","operation":"pause","subject":"source resting","user":"root","reason":"Resting","title":"root paused source resting"}');
INSERT INTO "audit" VALUES(5,1798855041234402,'{"time":"2027-01-02T01:57:21.234402Z","operation":"pause","subject":"sink covered","user":"root","title":"root paused sink covered"}');
INSERT INTO "audit" VALUES(6,1798855041390364,'{"time":"2027-01-02T01:57:21.390364Z","operation":"approve","subject":"source ranges","user":"root","title":"root approved source ranges","detail":"1 addition"}');
INSERT INTO "audit" VALUES(7,1798855041465489,'{"time":"2027-01-02T01:57:21.465489Z","operation":"config","subject":"the config","title":"someone edited the config","detail":"changed sinks.approved, changed sinks.edited, changed sinks.flooded, changed sinks.narrowed, added sinks.new_sink, added sources.new_source, removed sinks.old_sink, removed sources.gone, removed sources.old_source"}');
INSERT INTO "audit" VALUES(8,1798855041578000,'{"time":"2027-01-02T01:57:21.578Z","operation":"pause","subject":"sink approved","user":"root","title":"root paused sink approved"}');
INSERT INTO "audit" VALUES(9,1798855041648190,'{"time":"2027-01-02T01:57:21.64819Z","operation":"approve","subject":"sink approved","user":"root","title":"root approved sink approved"}');
CREATE TABLE backfills (
    source   TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    request  TEXT NOT NULL,             -- the range as the user wrote it
    progress TEXT NOT NULL,             -- JSON, by source type
    PRIMARY KEY (source, request)
);
CREATE TABLE blocks (
    key     TEXT NOT NULL,
    sink    TEXT NOT NULL,                  -- empty if the block is for every list
    reason  TEXT,
    created INTEGER NOT NULL,
    until   INTEGER,
    PRIMARY KEY (key, sink)
);
INSERT INTO "blocks" VALUES('domain:blocked.example','','By hand',1798855040908898,NULL);
CREATE TABLE changed_keys (
    source  TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    key     BLOB NOT NULL,
    expired INTEGER NOT NULL,               -- whether the change was that a part expired
    PRIMARY KEY (source, key)
) WITHOUT ROWID;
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
INSERT INTO "copied_changes" VALUES(30,X'E4B84BA0862947EC8A36CC029C8CD90D',0,NULL,NULL,1798855041102712,'sighting:domain:steady0.example:10.0.0.5','{"sources":["steady"],"record":{"sighting":{"value":"www.steady0.example","indicator":"domain:steady0.example","client":"10.0.0.5","count":3,"first_seen":"2027-01-02T01:57:21.039821Z","last_seen":"2027-01-02T01:57:21.039821Z","log":"dns"}}}',NULL);
CREATE TABLE daily_changes (
    day     INTEGER PRIMARY KEY,
    added   INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    removed INTEGER NOT NULL
);
INSERT INTO "daily_changes" VALUES(1798848000000000,29,1,0);
CREATE TABLE fetches (
    sink   TEXT NOT NULL REFERENCES sinks ON DELETE CASCADE,
    client TEXT NOT NULL,
    first  INTEGER NOT NULL,
    last   INTEGER NOT NULL,
    count  INTEGER NOT NULL,
    UNIQUE (sink, client)
);
CREATE TABLE gaps (
    id           INTEGER PRIMARY KEY,
    source       TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    start        INTEGER NOT NULL,
    end          INTEGER NOT NULL,
    reason       TEXT NOT NULL,
    rows         INTEGER,
    acknowledged INTEGER NOT NULL
);
CREATE TABLE held (
    source  TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    key     TEXT NOT NULL,
    cause   TEXT,                       -- set for a removal
    listing TEXT,                       -- JSON Listing, set for an addition
    since   INTEGER NOT NULL,
    polls   INTEGER NOT NULL,
    round   INTEGER NOT NULL, regrade INTEGER,           -- the version of the last merge that held it
    PRIMARY KEY (source, key)
) WITHOUT ROWID;
INSERT INTO "held" VALUES('capped','domain:capped1.example',NULL,'{"confidence":"medium","tags":[]}',1798855041478359,2,1798855041727000,0);
INSERT INTO "held" VALUES('capped','domain:capped2.example',NULL,'{"confidence":"medium","tags":[]}',1798855041478359,2,1798855041727000,0);
INSERT INTO "held" VALUES('gone','domain:gone0.example','unconfigured',NULL,1798855041465489,5,1798855041717000,0);
INSERT INTO "held" VALUES('gone','domain:gone1.example','unconfigured',NULL,1798855041465489,5,1798855041717000,0);
INSERT INTO "held" VALUES('gone','domain:gone2.example','unconfigured',NULL,1798855041465489,5,1798855041717000,0);
INSERT INTO "held" VALUES('shrunk','domain:fresh.example',NULL,'{"confidence":"medium","tags":[]}',1798855041485735,2,1798855041732000,0);
INSERT INTO "held" VALUES('shrunk','domain:shrunk1.example','expired',NULL,1798855041485735,2,1798855041732000,0);
INSERT INTO "held" VALUES('shrunk','domain:shrunk2.example','expired',NULL,1798855041485735,2,1798855041732000,0);
INSERT INTO "held" VALUES('shrunk','domain:shrunk3.example','expired',NULL,1798855041485735,2,1798855041732000,0);
INSERT INTO "held" VALUES('shrunk','domain:shrunk4.example','expired',NULL,1798855041485735,2,1798855041732000,0);
INSERT INTO "held" VALUES('shrunk','ipv4:192.0.2.1','expired',NULL,1798855041485735,2,1798855041732000,0);
INSERT INTO "held" VALUES('vendor','domain:steady7.example','retracted',NULL,1798855041723368,0,0,NULL);
INSERT INTO "held" VALUES('vendor','domain:vendor1.example','retracted',NULL,1798855041723368,0,0,NULL);
INSERT INTO "held" VALUES('vendor','domain:vendor2.example','retracted',NULL,1798855041723368,0,0,NULL);
INSERT INTO "held" VALUES('vendor','domain:vendor3.example','retracted',NULL,1798855041723368,0,0,NULL);
INSERT INTO "held" VALUES('vendor','domain:vendor4.example','retracted',NULL,1798855041723368,0,0,NULL);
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
INSERT INTO "indicator_changes" VALUES(1,0,NULL,NULL,NULL,NULL,X'000001020100',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(2,0,NULL,NULL,NULL,NULL,X'000001030200',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(3,0,NULL,NULL,NULL,NULL,X'000001030300',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(4,0,NULL,NULL,NULL,NULL,X'000001030400',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(5,0,NULL,NULL,NULL,NULL,X'000001040500',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(6,0,NULL,NULL,NULL,NULL,X'000001040600',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(7,0,NULL,NULL,NULL,NULL,X'000001050700',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(8,0,NULL,NULL,NULL,NULL,X'000001050800',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(9,0,NULL,NULL,NULL,NULL,X'000001050900',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(10,0,NULL,NULL,NULL,NULL,X'000001060A00',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(11,0,NULL,NULL,NULL,NULL,X'000001070B00',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(12,0,NULL,NULL,NULL,NULL,X'000001070C00',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(13,0,NULL,NULL,NULL,NULL,X'000001080D00',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(14,0,NULL,NULL,NULL,NULL,X'000001080E00',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(15,0,NULL,NULL,NULL,NULL,X'000001080F00',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(16,0,NULL,NULL,NULL,NULL,X'000001081000',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(17,0,NULL,NULL,NULL,NULL,X'000001081100',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(18,0,NULL,NULL,NULL,NULL,X'000001081200',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(19,0,NULL,NULL,NULL,NULL,X'000001091300',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(20,0,NULL,NULL,NULL,NULL,X'000001091400',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(21,0,NULL,NULL,NULL,NULL,X'000001091500',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(22,0,NULL,NULL,NULL,NULL,X'000001091600',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(23,0,NULL,NULL,NULL,NULL,X'000001091700',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(24,0,NULL,NULL,NULL,NULL,X'000001091800',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(25,0,NULL,NULL,NULL,NULL,X'0001126C697374656420696E206F7572732E74787401091900',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(26,0,NULL,NULL,NULL,NULL,X'00011D6C69737465642062792074686520736F75726365206076656E646F726001091A00',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(27,0,NULL,NULL,NULL,NULL,X'000001091B00',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(28,0,NULL,NULL,NULL,NULL,X'0000010A1C00',NULL,NULL);
INSERT INTO "indicator_changes" VALUES(29,1,NULL,24,1798855040637000,NULL,X'000115616C6C6F7765642062792068616E643A204F75727301091800',X'000001091800',NULL);
INSERT INTO "indicator_changes" VALUES(31,0,NULL,NULL,NULL,NULL,X'000001061D00',NULL,NULL);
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
INSERT INTO "indicators" VALUES(X'01626C6F636B65642E6578616D706C65',0,NULL,X'010A1C',0,NULL,NULL,1798855040912000,28,NULL);
INSERT INTO "indicators" VALUES(X'01636170706564302E6578616D706C65',0,NULL,X'010201',1,NULL,NULL,1798855040614000,1,NULL);
INSERT INTO "indicators" VALUES(X'01676F6E65302E6578616D706C65',0,NULL,X'010302',1,NULL,NULL,1798855040618000,2,NULL);
INSERT INTO "indicators" VALUES(X'01676F6E65312E6578616D706C65',0,NULL,X'010303',1,NULL,NULL,1798855040618000,3,NULL);
INSERT INTO "indicators" VALUES(X'01676F6E65322E6578616D706C65',0,NULL,X'010304',1,NULL,NULL,1798855040618000,4,NULL);
INSERT INTO "indicators" VALUES(X'016D616E75616C302E6578616D706C65',0,NULL,X'010405',1,NULL,NULL,1798855040621000,5,NULL);
INSERT INTO "indicators" VALUES(X'016D616E75616C312E6578616D706C65',0,NULL,X'010406',1,NULL,NULL,1798855040621000,6,NULL);
INSERT INTO "indicators" VALUES(X'0172656E616D6564302E6578616D706C65',0,NULL,X'010507',1,NULL,NULL,1798855040624000,7,NULL);
INSERT INTO "indicators" VALUES(X'0172656E616D6564312E6578616D706C65',0,NULL,X'010508',1,NULL,NULL,1798855040624000,8,NULL);
INSERT INTO "indicators" VALUES(X'0172656E616D6564322E6578616D706C65',0,NULL,X'010509',1,NULL,NULL,1798855040624000,9,NULL);
INSERT INTO "indicators" VALUES(X'0172657374696E67302E6578616D706C65',0,NULL,X'01070B',1,NULL,NULL,1798855040630000,11,NULL);
INSERT INTO "indicators" VALUES(X'01736872756E6B302E6578616D706C65',0,NULL,X'01080D',1,NULL,NULL,1798855040633000,13,NULL);
INSERT INTO "indicators" VALUES(X'01736872756E6B312E6578616D706C65',0,NULL,X'01080E',1,NULL,NULL,1798855040633000,14,NULL);
INSERT INTO "indicators" VALUES(X'01736872756E6B322E6578616D706C65',0,NULL,X'01080F',1,NULL,NULL,1798855040633000,15,NULL);
INSERT INTO "indicators" VALUES(X'01736872756E6B332E6578616D706C65',0,NULL,X'010810',1,NULL,NULL,1798855040633000,16,NULL);
INSERT INTO "indicators" VALUES(X'01736872756E6B342E6578616D706C65',0,NULL,X'010811',1,NULL,NULL,1798855040633000,17,NULL);
INSERT INTO "indicators" VALUES(X'01737465616479302E6578616D706C65',0,NULL,X'010913',0,NULL,NULL,1798855040637000,19,NULL);
INSERT INTO "indicators" VALUES(X'01737465616479312E6578616D706C65',0,NULL,X'010914',0,NULL,NULL,1798855040637000,20,NULL);
INSERT INTO "indicators" VALUES(X'01737465616479322E6578616D706C65',0,NULL,X'010915',1,NULL,NULL,1798855040637000,21,NULL);
INSERT INTO "indicators" VALUES(X'01737465616479332E6578616D706C65',0,NULL,X'010916',1,NULL,NULL,1798855040637000,22,NULL);
INSERT INTO "indicators" VALUES(X'01737465616479342E6578616D706C65',0,NULL,X'010917',1,NULL,NULL,1798855040637000,23,NULL);
INSERT INTO "indicators" VALUES(X'01737465616479352E6578616D706C65',0,'allowed by hand: Ours',X'010918',1,NULL,NULL,1798855040637000,29,NULL);
INSERT INTO "indicators" VALUES(X'01737465616479362E6578616D706C65',0,'listed in ours.txt',X'010919',1,NULL,NULL,1798855040637000,25,NULL);
INSERT INTO "indicators" VALUES(X'01737465616479372E6578616D706C65',0,'listed by the source `vendor`',X'01091A',1,NULL,NULL,1798855040637000,26,NULL);
INSERT INTO "indicators" VALUES(X'043139322E302E322E31',0,NULL,X'010812',1,NULL,NULL,1798855040633000,18,NULL);
INSERT INTO "indicators" VALUES(X'043139382E35312E3130302E31',0,NULL,X'01060A',1,NULL,NULL,1798855040627000,10,NULL);
INSERT INTO "indicators" VALUES(X'043230332E302E3131332E31',0,NULL,X'01070C',1,NULL,NULL,1798855040630000,12,NULL);
INSERT INTO "indicators" VALUES(X'0434352E302E302E302F3136',0,NULL,X'01091B',1,NULL,NULL,1798855040637000,27,NULL);
INSERT INTO "indicators" VALUES(X'0434362E302E302E302F3132',0,NULL,X'01061D',1,NULL,NULL,1798855041390000,31,NULL);
CREATE TABLE ledger (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    time    INTEGER NOT NULL,
    cost    INTEGER NOT NULL,
    settled INTEGER NOT NULL
);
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
INSERT INTO "listings" VALUES(1,2,X'01636170706564302E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(2,3,X'01676F6E65302E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(3,3,X'01676F6E65312E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(4,3,X'01676F6E65322E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(5,4,X'016D616E75616C302E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(6,4,X'016D616E75616C312E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(7,5,X'0172656E616D6564302E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(8,5,X'0172656E616D6564312E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(9,5,X'0172656E616D6564322E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(10,6,X'043139382E35312E3130302E31',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(11,7,X'0172657374696E67302E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(12,7,X'043230332E302E3131332E31',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(13,8,X'01736872756E6B302E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(14,8,X'01736872756E6B312E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(15,8,X'01736872756E6B322E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(16,8,X'01736872756E6B332E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(17,8,X'01736872756E6B342E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(18,8,X'043139322E302E322E31',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(19,9,X'01737465616479302E6578616D706C65',0,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(20,9,X'01737465616479312E6578616D706C65',0,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(21,9,X'01737465616479322E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(22,9,X'01737465616479332E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(23,9,X'01737465616479342E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(24,9,X'01737465616479352E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(25,9,X'01737465616479362E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(26,9,X'01737465616479372E6578616D706C65',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(27,9,X'0434352E302E302E302F3136',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
INSERT INTO "listings" VALUES(28,10,X'01626C6F636B65642E6578616D706C65',0,'By hand',1798855040908898,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "listings" VALUES(29,6,X'0434362E302E302E302F3132',1,NULL,NULL,NULL,X'00',NULL,NULL,NULL);
CREATE TABLE meta (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL                 -- JSON
) WITHOUT ROWID;
INSERT INTO "meta" VALUES('config_summary','{"tables":{"guard":"e6cf147eab0e3a30","journal":"a4460380e03e9f76","logs.dns":"63fdc696ba7959f3","protect":"a7c05bd932aa1d9d","sinks.all":"604c6cbe4bc32616","sinks.approved":"0fc3d6195de8dbc7","sinks.best":"856d932d4cd8fcd7","sinks.covered":"dffe2a6064e86109","sinks.edited":"8e69715e74cf75da","sinks.events":"e6745d80b2cf209e","sinks.flooded":"58438bc70ad1991b","sinks.narrowed":"8acb6e13ecd46267","sinks.new_sink":"f47f430b67d51b08","sinks.shared":"e1ca6207c9bbff5b","sources.capped":"965ccf937afc5400","sources.manual":"ecfce8c737ceaea3","sources.new_source":"bae16fa5138c9b31","sources.ranges":"f75eddac90ad3a18","sources.resting":"fa690cf07a0e1808","sources.shrunk":"46754e96521d5e48","sources.steady":"ea76f98910c74740","sources.tried":"da94002a636b958d","sources.vendor":"8569536eaf2ab78a","sources.waived":"f542446e1a1260a5","state_dir":"94cb87082eb06a2f"},"outputs":[[{"file":"/proc/self/cwd/out/all.txt"},"all"],[{"file":"/proc/self/cwd/out/approved.txt"},"approved"],[{"file":"/proc/self/cwd/out/best.txt"},"best"],[{"file":"/proc/self/cwd/out/covered.txt"},"covered"],[{"file":"/proc/self/cwd/out/edited.txt"},"edited"],[{"file":"/proc/self/cwd/out/flooded.txt"},"flooded"],[{"file":"/proc/self/cwd/out/shared.txt"},"shared"]],"left_behind":[]}');
INSERT INTO "meta" VALUES('date_added','"2027-01-02T01:57:21.465001Z"');
INSERT INTO "meta" VALUES('head','33');
INSERT INTO "meta" VALUES('last_listing','29');
INSERT INTO "meta" VALUES('problems','[{"key":"health:held:protection:file:/proc/self/cwd/ours.txt","health":{"state":"began","problem":"held","subject":"protection file /proc/self/cwd/ours.txt","title":"protection file /proc/self/cwd/ours.txt: held, because it would shrink from 6 entries to 1","description":"Meanwhile, its old entries stay protected. To do: restore the file, or review with `iocsync approve protect --dry-run`.","since":"2027-01-02T01:57:21.439155Z"},"is_announced":true},{"key":"health:held:source:capped","health":{"state":"began","problem":"held","subject":"source capped","title":"source capped: holding 2 additions, because that is more than `max_added`, 1","description":"Meanwhile, the outputs keep what the source listed before, until you approve or the feed recovers; a change that lasts long enough is accepted. To do: review with `iocsync approve capped --dry-run`.","since":"2027-01-02T01:57:21.478359Z"},"is_announced":true},{"key":"health:held:source:gone","health":{"state":"began","problem":"held","subject":"source gone","title":"source gone: holding 3 removals of 3, because the source has left the config","description":"Meanwhile, the outputs keep what the source listed before, until you approve or configure it again, or `guard.hold` has passed. To do: review with `iocsync approve gone --dry-run`.","since":"2027-01-02T01:57:21.465489Z"},"is_announced":true},{"key":"health:renamed:source:new_source","health":{"state":"began","problem":"renamed","subject":"source new_source","title":"source new_source: it has the settings that `old_source` had, so it seems to be renamed","description":"Meanwhile, it waits, and its outputs stay as they are; after `guard.hold` it starts afresh. To do: add `renamed_from = \"old_source\"` to keep the state, or run `iocsync approve new_source` to start afresh.","since":"2027-01-02T01:57:21.465489Z"},"is_announced":true},{"key":"health:held:source:shrunk","health":{"state":"began","problem":"held","subject":"source shrunk","title":"source shrunk: holding 5 removals of 6 and 1 addition, because the source would shrink from 6 to 2","description":"Meanwhile, the outputs keep what the source listed before, until you approve or the feed recovers; a change that lasts long enough is accepted. To do: review with `iocsync approve shrunk --dry-run`.","since":"2027-01-02T01:57:21.485735Z"},"is_announced":true},{"key":"health:held:source:vendor","health":{"state":"began","problem":"held","subject":"source vendor","title":"source vendor: holding 5 removals of 6, because its protection would shrink from 6 to 1","description":"Meanwhile, its old entries stay protected, until you approve or the feed recovers. To do: review with `iocsync approve vendor --dry-run`.","since":"2027-01-02T01:57:21.474198Z"},"is_announced":true},{"key":"health:failing:source:waived","health":{"state":"began","problem":"failing","subject":"source waived","title":"source waived: cannot read /proc/self/cwd/missing.txt: No such file or directory (os error 2)","description":"Meanwhile, a list that has never been published waits for its protection. To do: check the feed and the way to it; iocsync keeps trying.","since":"2027-01-02T01:57:20.61302Z"},"is_announced":true},{"key":"health:held:sink:approved","health":{"state":"began","problem":"held","subject":"sink approved","title":"sink approved: held, because the edit of its settings would shrink it from 7 indicators to 3","description":"Meanwhile, the list stays as it was, until you approve or undo the edit, or `guard.hold` has passed. To do: review with `iocsync approve approved --dry-run`.","since":"2027-01-02T01:57:21.498551Z"},"is_announced":true},{"key":"health:held:sink:edited","health":{"state":"began","problem":"held","subject":"sink edited","title":"sink edited: held, because the edit of its settings would shrink it from 7 indicators to 3","description":"Meanwhile, the list stays as it was, until you approve or undo the edit, or `guard.hold` has passed. To do: review with `iocsync approve edited --dry-run`.","since":"2027-01-02T01:57:21.506683Z"},"is_announced":true},{"key":"health:held:sink:flooded","health":{"state":"began","problem":"held","subject":"sink flooded","title":"sink flooded: held, because flooded would cover 0.0015% of IPv4, which is beyond `max_coverage`","description":"Meanwhile, the list stays as it was, until you approve or remove the cause. To do: review with `iocsync approve flooded --dry-run`.","since":"2027-01-02T01:57:21.509696Z"},"is_announced":true},{"key":"health:held:sink:narrowed","health":{"state":"began","problem":"held","subject":"sink narrowed","title":"sink narrowed: held, because the edit of its settings would shrink it from 9 indicators to 2","description":"Meanwhile, the sink keeps its old filter, until you approve or undo the edit, or `guard.hold` has passed. To do: review with `iocsync approve narrowed --dry-run`.","since":"2027-01-02T01:57:21.465489Z"},"is_announced":true},{"key":"health:renamed:sink:new_sink","health":{"state":"began","problem":"renamed","subject":"sink new_sink","title":"sink new_sink: it has the settings that `old_sink` had, so it seems to be renamed","description":"Meanwhile, it waits, and its outputs stay as they are; after `guard.hold` it starts afresh. To do: add `renamed_from = \"old_sink\"` to keep the state, or run `iocsync approve new_sink` to start afresh.","since":"2027-01-02T01:57:21.465489Z"},"is_announced":true},{"key":"health:held:sink:shared","health":{"state":"began","problem":"held","subject":"sink shared","title":"sink shared: held, because its file is written by another install, whose state is in /proc/self/cwd/other","description":"Meanwhile, the list stays as it was, until you approve or remove the cause. To do: review with `iocsync approve shared --dry-run`.","since":"2027-01-02T01:57:21.5108Z"},"is_announced":true}]');
INSERT INTO "meta" VALUES('protection_fingerprints','{"addresses":"25a207873dbbfe8e184ed6884a9b73cb","names":"88d248af008e32cb2195d78032897675","other":"b68549297969afc70d3043f13eb6769e"}');
INSERT INTO "meta" VALUES('revision','24');
INSERT INTO "meta" VALUES('sighting_batch','"e8790171-efd1-4a26-b61c-ce4034af53e8"');
INSERT INTO "meta" VALUES('store_id','"797029e0-c931-44fa-a136-4a2921f8ddf3"');
INSERT INTO "meta" VALUES('trial_revision','2');
INSERT INTO "meta" VALUES('version','"2027-01-02T01:57:21.732Z"');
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
CREATE TABLE part_rows (
    part    INTEGER NOT NULL REFERENCES parts ON DELETE CASCADE,
    key     BLOB NOT NULL,
    listing BLOB NOT NULL                   -- ListingColumns
);
CREATE TABLE parts (
    number  INTEGER PRIMARY KEY,
    source  TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    id      TEXT NOT NULL,
    date    INTEGER NOT NULL,               -- of the version that is stored
    expires INTEGER,
    UNIQUE (source, id)
);
CREATE TABLE protection_entries (
    source TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    key    BLOB NOT NULL,
    PRIMARY KEY (source, key)
) WITHOUT ROWID;
INSERT INTO "protection_entries" VALUES('vendor',X'01737465616479372E6578616D706C65');
INSERT INTO "protection_entries" VALUES('vendor',X'0176656E646F72302E6578616D706C65');
INSERT INTO "protection_entries" VALUES('vendor',X'0176656E646F72312E6578616D706C65');
INSERT INTO "protection_entries" VALUES('vendor',X'0176656E646F72322E6578616D706C65');
INSERT INTO "protection_entries" VALUES('vendor',X'0176656E646F72332E6578616D706C65');
INSERT INTO "protection_entries" VALUES('vendor',X'0176656E646F72342E6578616D706C65');
CREATE TABLE protection_files (
    path    TEXT PRIMARY KEY,
    digest  TEXT NOT NULL,
    entries INTEGER NOT NULL,
    peak    TEXT NOT NULL,                  -- JSON FilePeak
    hold    TEXT,                           -- JSON FileHold
    text    TEXT NOT NULL
);
INSERT INTO "protection_files" VALUES('/proc/self/cwd/ours.txt','4e1aedaa74a6a6dbd09a40ae177ac0f6a5e546f2b19729a20e2ee5e15f20369c',6,'{"entries":6,"left_at":"2027-01-02T01:57:20.603205Z"}','{"since":"2027-01-02T01:57:21.439155Z","entries":1}','steady6.example
ours0.example
ours1.example
ours2.example
ours3.example
ours4.example
');
CREATE TABLE refused (
    sink   TEXT NOT NULL REFERENCES sinks ON DELETE CASCADE,
    seq    INTEGER NOT NULL,
    reason TEXT NOT NULL,
    time   INTEGER NOT NULL,
    retry  INTEGER NOT NULL, key TEXT, event TEXT, overtaken INTEGER,
    PRIMARY KEY (sink, seq)
) WITHOUT ROWID;
CREATE TABLE rejects (
    source TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    sample TEXT NOT NULL,
    reason TEXT NOT NULL,
    time   INTEGER NOT NULL,
    UNIQUE (source, sample)
);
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
CREATE TABLE requests (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    request TEXT NOT NULL,              -- JSON Request
    answer  TEXT                        -- JSON Answer
);
CREATE TABLE revisions (
    type    INTEGER PRIMARY KEY,            -- IndicatorType
    members INTEGER NOT NULL,
    sources INTEGER NOT NULL,
    details INTEGER NOT NULL
);
INSERT INTO "revisions" VALUES(1,25,0,0);
INSERT INTO "revisions" VALUES(4,5,0,0);
CREATE TABLE row_index (
    source  INTEGER NOT NULL,               -- in source_names
    part    INTEGER NOT NULL,
    entries BLOB NOT NULL,                  -- Vec<PackedEntry>
    UNIQUE (source, part)
);
INSERT INTO "row_index" VALUES(3,0,X'0302E746ECB1597780A801B11770DD4BC68ABD01A5832545259042EF');
INSERT INTO "row_index" VALUES(4,0,X'02058ADE5EC1B95F50680163F71B9E4F9DF96D');
INSERT INTO "row_index" VALUES(5,0,X'030722BEC15698FC458A01FC0CD35A48D3D44A01BB8E63027F7FB6D2');
INSERT INTO "row_index" VALUES(7,0,X'020BD952D4FE5A16B486016CB88C1D9A3954E1');
INSERT INTO "row_index" VALUES(8,0,X'060DA32E04CCFF4A67510170667F79E679FD0F0199A018395453BBE2016690E08A2D33C3E501F7F0DCF6869BDECF013E412B21F51FABA1');
INSERT INTO "row_index" VALUES(9,0,X'091303563C09305E350801C9155B50325F6C1D01837F330E08C0F491014FCC8813543CE5FB01343A1F162CC4A46E01754FF5C57227AA40012B116F1F0FAA797F0121111E12D38187FB0116442E9AB264CED3');
INSERT INTO "row_index" VALUES(10,0,X'011C0000000000000000');
INSERT INTO "row_index" VALUES(2,0,X'010152B6E82B90890940');
INSERT INTO "row_index" VALUES(6,0,X'020A3A23DDE2CDE68247136FE6C0F6BC647217');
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
INSERT INTO "segments" VALUES(1,1,X'6098D44F06DB484B9F9E21EC8E8C6516',1798855040614934,1798855040614000,1798855040614000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(2,4,X'16A900CEBB8540C89EA74572765A943E',1798855040618456,1798855040618000,1798855040618000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(5,6,X'1E0B02B2653E469C8240D975560773B8',1798855040621415,1798855040621000,1798855040621000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(7,9,X'7BCA1D59AB3C4DC89BA4216ECAADF92E',1798855040624330,1798855040624000,1798855040624000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(10,10,X'C3BDBFE4947D425F8628AE7D21931310',1798855040627945,1798855040627000,1798855040627000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(11,12,X'BF2340582FFD4E99AE230F6BAEC95DE9',1798855040630538,1798855040630000,1798855040630000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(13,18,X'0A6526E0A76E4BC78DEF4FFF83AEBCA9',1798855040633454,1798855040633000,1798855040633000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(19,27,X'F8BC4AD8277249149CC7AF3A9AF4C30A',1798855040637461,1798855040637000,1798855040637000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(28,28,X'102A6FD81B2E4C95BBFD0679E0DB2B49',1798855040912972,1798855040912000,1798855040912000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(29,29,X'BC727CF9111D4312AE95BF74EBCEF5C2',1798855040994437,1798855040994000,1798855040994000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(30,30,X'23C18E2CCC5D4489980C84E8FF1D9DF8',1798855041104059,1798855041104000,1798855041104000,0,NULL,'"copies"');
INSERT INTO "segments" VALUES(31,31,X'FD0B5701AFBD44979E42742D9DA0A7B3',1798855041390364,1798855041390000,1798855041390000,0,NULL,'"indicators"');
INSERT INTO "segments" VALUES(32,33,X'C8C7CE6C50FA45AE98123E41546F0C68',1798855041465489,1798855041465000,1798855041465000,0,'new_sink','{"load":{"all":[{"sources":["resting"]}]}}');
CREATE TABLE sinks (
    name       TEXT PRIMARY KEY,
    type       TEXT NOT NULL,
    position   INTEGER,                 -- the last seq delivered; NULL for a list
    filters    TEXT NOT NULL,           -- JSON Filters
    checkpoint TEXT,                    -- JSON, by sink type
    status     TEXT NOT NULL,           -- JSON SinkStatus
    refreshed  INTEGER NOT NULL,
    left_at    INTEGER                  -- when it left the config
, bookmark TEXT, collection TEXT, control TEXT);
INSERT INTO "sinks" VALUES('all','blocklist',NULL,'{"current":[],"earlier":[]}','{"generation":1798855042,"time":"2027-01-02T01:57:21.000743Z","counts":{"entries":21,"indicators":21,"ipv4_addresses":0,"protected":{"allowed by hand: Ours":1,"listed by the source `vendor`":1,"listed in ours.txt":1},"skipped":0,"cut":0},"digest":"c09daed75d3321f7094d1b7f3e50c9fe8381e96a4176c4bb8d5dc957b6284c12","applied_in":"49f67c35a55c8fec","rendering":{"inputs":{"settings":"604c6cbe4bc32616","protection":["88d248af008e32cb2195d78032897675-b68549297969afc70d3043f13eb6769e"],"blocks_and_limits":"39b86f64ef2d7de07cd80fad558a44864a7fc6bc1c30468d02f355e208c9e6fd","is_stopped":false,"approval":null,"has_hold_ended":false,"readiness":null,"awaits_protection":false,"revisions":{"members":25,"sources":0,"details":0},"head":33},"outputs":[{"path":"/proc/self/cwd/out/all.txt","stamp":{"inode":1179679,"length":334,"modified":"2027-01-02T01:57:21.000586Z"}}]},"taken_from":null}','{"last_success":"2027-01-02T01:57:21.001556Z","error":null,"failing_since":null,"paused":false,"delivered":0,"refused_in_a_row":0,"events_looked_past":0}',1798855040603205,NULL,NULL,NULL,'{"basis":{"head":33,"format":"plain","selection":{"types":["domain"],"filter":[{"types":["domain"],"min_confidence":"medium"}],"min_reports":null,"max_entries":null}},"wants_apply":false}');
INSERT INTO "sinks" VALUES('approved','blocklist',NULL,'{"current":[],"earlier":[]}','{"generation":1798855042,"time":"2027-01-02T01:57:21.004853Z","counts":{"entries":7,"indicators":7,"ipv4_addresses":65536,"protected":{"allowed by hand: Ours":1,"listed by the source `vendor`":1,"listed in ours.txt":1},"skipped":0,"cut":0},"digest":"227dce398eeb0821cb1a8da185859406bbe081d9dbe94e864b35a9f9584abcb4","applied_in":null,"rendering":{"inputs":{"settings":"0fc3d6195de8dbc7","protection":["25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e","25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e","88d248af008e32cb2195d78032897675-b68549297969afc70d3043f13eb6769e"],"blocks_and_limits":"39b86f64ef2d7de07cd80fad558a44864a7fc6bc1c30468d02f355e208c9e6fd","is_stopped":true,"approval":"everything","has_hold_ended":false,"readiness":null,"awaits_protection":false,"revisions":{"members":30,"sources":0,"details":0},"head":33},"outputs":[{"path":"/proc/self/cwd/out/approved.txt","stamp":{"inode":1179688,"length":108,"modified":"2027-01-02T01:57:21.005023Z"}}]},"taken_from":null}','{"last_success":"2027-01-02T01:57:21.005821Z","error":null,"failing_since":null,"paused":false,"delivered":0,"refused_in_a_row":0,"events_looked_past":0}',1798855040603205,NULL,NULL,NULL,'{"pause":{"since":"2027-01-02T01:57:21.578Z","user":"root"},"hold":{"since":"2027-01-02T01:57:21.498551Z","reason":{"edit_shrinks":{"from":7,"to":3}},"filter":null,"selection":{"types":["ipv4","ipv6","domain"],"filter":[{"sources":["steady"],"min_confidence":"high"}],"min_reports":null,"max_entries":null}},"approval":"everything","basis":{"head":31,"format":"plain","selection":{"types":["ipv4","ipv6","domain"],"filter":[{"sources":["steady"],"min_confidence":"medium"}],"min_reports":null,"max_entries":null}},"wants_apply":false}');
INSERT INTO "sinks" VALUES('best','blocklist',NULL,'{"current":[],"earlier":[]}','{"generation":1798855041,"time":"2027-01-02T01:57:20.925924Z","counts":{"entries":2,"indicators":2,"ipv4_addresses":0,"protected":{"allowed by hand: Ours":1,"listed by the source `vendor`":1,"listed in ours.txt":1},"skipped":0,"cut":5,"cut_from":{"confidence":"high","reports":1,"last_seen":null,"value":"steady1.example"}},"digest":"01193e8527bd374c73257fff0059afef69dbc2058c5081dd612528f7dbd6d57e","applied_in":null,"rendering":{"inputs":{"settings":"856d932d4cd8fcd7","protection":["25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e","25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e","88d248af008e32cb2195d78032897675-b68549297969afc70d3043f13eb6769e"],"blocks_and_limits":"39b86f64ef2d7de07cd80fad558a44864a7fc6bc1c30468d02f355e208c9e6fd","is_stopped":false,"approval":null,"has_hold_ended":false,"readiness":null,"awaits_protection":false,"revisions":{"members":30,"sources":0,"details":0},"head":33},"outputs":[{"path":"/proc/self/cwd/out/best.txt","stamp":{"inode":1179678,"length":32,"modified":"2027-01-02T01:57:20.922631Z"}}]},"taken_from":null}','{"last_success":"2027-01-02T01:57:21.010571Z","error":null,"failing_since":null,"paused":false,"delivered":0,"refused_in_a_row":0,"events_looked_past":0}',1798855040603205,NULL,NULL,NULL,'{"basis":{"head":33,"format":"plain","selection":{"types":["ipv4","ipv6","domain"],"filter":[{"sources":["steady"],"min_confidence":"medium"}],"min_reports":null,"max_entries":2}},"wants_apply":false}');
INSERT INTO "sinks" VALUES('covered','blocklist',NULL,'{"current":[],"earlier":[]}','{"generation":1798855041,"time":"2027-01-02T01:57:20.927931Z","counts":{"entries":2,"indicators":2,"ipv4_addresses":1,"protected":{"allowed by hand: Ours":1,"listed by the source `vendor`":1,"listed in ours.txt":1},"skipped":0,"cut":0},"digest":"893f2ff53e0e9618e28b12aa0c311eb860509cb3335b8c96409c48aed923a94e","applied_in":null,"rendering":{"inputs":{"settings":"dffe2a6064e86109","protection":["25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e","25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e","88d248af008e32cb2195d78032897675-b68549297969afc70d3043f13eb6769e"],"blocks_and_limits":"39b86f64ef2d7de07cd80fad558a44864a7fc6bc1c30468d02f355e208c9e6fd","is_stopped":true,"approval":"coverage","has_hold_ended":false,"readiness":null,"awaits_protection":false,"revisions":{"members":30,"sources":0,"details":0},"head":33},"outputs":[{"path":"/proc/self/cwd/out/covered.txt","stamp":{"inode":1179685,"length":29,"modified":"2027-01-02T01:57:20.927819Z"}}]},"taken_from":null}','{"last_success":"2027-01-02T01:57:21.012648Z","error":null,"failing_since":null,"paused":false,"delivered":0,"refused_in_a_row":0,"events_looked_past":0}',1798855040603205,NULL,NULL,NULL,'{"pause":{"since":"2027-01-02T01:57:21.234402Z","user":"root"},"approval":"coverage","basis":{"head":29,"format":"plain","selection":{"types":["ipv4","ipv6","domain"],"filter":[{"sources":["ranges"],"min_confidence":"medium"}],"min_reports":null,"max_entries":null}},"wants_apply":false}');
INSERT INTO "sinks" VALUES('edited','blocklist',NULL,'{"current":[],"earlier":[]}','{"generation":1798855042,"time":"2027-01-02T01:57:21.013845Z","counts":{"entries":7,"indicators":7,"ipv4_addresses":65536,"protected":{"allowed by hand: Ours":1,"listed by the source `vendor`":1,"listed in ours.txt":1},"skipped":0,"cut":0},"digest":"227dce398eeb0821cb1a8da185859406bbe081d9dbe94e864b35a9f9584abcb4","applied_in":null,"rendering":{"inputs":{"settings":"8e69715e74cf75da","protection":["25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e","25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e","88d248af008e32cb2195d78032897675-b68549297969afc70d3043f13eb6769e"],"blocks_and_limits":"39b86f64ef2d7de07cd80fad558a44864a7fc6bc1c30468d02f355e208c9e6fd","is_stopped":false,"approval":null,"has_hold_ended":false,"readiness":null,"awaits_protection":false,"revisions":{"members":30,"sources":0,"details":0},"head":33},"outputs":[{"path":"/proc/self/cwd/out/edited.txt","stamp":{"inode":1179687,"length":108,"modified":"2027-01-02T01:57:21.009096Z"}}]},"taken_from":null}','{"last_success":"2027-01-02T01:57:21.014799Z","error":null,"failing_since":null,"paused":false,"delivered":0,"refused_in_a_row":0,"events_looked_past":0}',1798855040603205,NULL,NULL,NULL,'{"hold":{"since":"2027-01-02T01:57:21.506683Z","reason":{"edit_shrinks":{"from":7,"to":3}},"filter":null,"selection":{"types":["ipv4","ipv6","domain"],"filter":[{"sources":["steady"],"min_confidence":"high"}],"min_reports":null,"max_entries":null}},"basis":{"head":31,"format":"plain","selection":{"types":["ipv4","ipv6","domain"],"filter":[{"sources":["steady"],"min_confidence":"medium"}],"min_reports":null,"max_entries":null}},"wants_apply":false}');
INSERT INTO "sinks" VALUES('events','file',33,'{"current":[{"kinds":["indicator"]},{"kinds":["sighting"]}],"earlier":[]}','{"inode":1179676,"offset":8536,"day":"2027-01-02T00:00:00Z"}','{"last_success":"2027-01-02T01:57:21.398082Z","error":null,"failing_since":null,"paused":false,"delivered":31,"refused_in_a_row":0,"events_looked_past":0}',1798855040603205,NULL,NULL,NULL,NULL);
INSERT INTO "sinks" VALUES('flooded','blocklist',NULL,'{"current":[],"earlier":[]}','{"generation":1798855040,"time":"2027-01-02T01:57:20.750344Z","counts":{"entries":1,"indicators":1,"ipv4_addresses":1,"protected":{},"skipped":0,"cut":0},"digest":"4f59e38ae718c1f84592252398a373d09dbf9fabc84b1544541f422d979d25b7","applied_in":null,"rendering":{"inputs":{"settings":"58438bc70ad1991b","protection":["25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e"],"blocks_and_limits":"39b86f64ef2d7de07cd80fad558a44864a7fc6bc1c30468d02f355e208c9e6fd","is_stopped":false,"approval":null,"has_hold_ended":false,"readiness":null,"awaits_protection":false,"revisions":{"members":5,"sources":0,"details":0},"head":33},"outputs":[{"path":"/proc/self/cwd/out/flooded.txt","stamp":{"inode":1179680,"length":12,"modified":"2027-01-02T01:57:20.745096Z"}}]},"taken_from":null}','{"last_success":"2027-01-02T01:57:20.750923Z","error":null,"failing_since":null,"paused":false,"delivered":0,"refused_in_a_row":0,"events_looked_past":0}',1798855040603205,NULL,NULL,NULL,'{"hold":{"since":"2027-01-02T01:57:21.509696Z","reason":{"output_floods":{"sinks":["flooded"],"addresses":65537}},"filter":null,"selection":{"types":["ipv4"],"filter":[{"sources":["resting","steady"],"types":["ipv4"],"min_confidence":"medium"}],"min_reports":null,"max_entries":null}},"basis":{"head":31,"format":"plain","selection":{"types":["ipv4"],"filter":[{"sources":["resting"],"types":["ipv4"],"min_confidence":"medium"}],"min_reports":null,"max_entries":null}},"wants_apply":false}');
INSERT INTO "sinks" VALUES('narrowed','file',33,'{"current":[{"sources":["steady"]}],"earlier":[]}','{"inode":1179675,"offset":2806,"day":"2027-01-02T00:00:00Z"}','{"last_success":"2027-01-02T01:57:21.004957Z","error":null,"failing_since":null,"paused":false,"delivered":10,"refused_in_a_row":0,"events_looked_past":0}',1798855040603205,NULL,NULL,NULL,'{"hold":{"since":"2027-01-02T01:57:21.465489Z","reason":{"edit_shrinks":{"from":9,"to":2}},"filter":[{"sources":["steady"],"min_confidence":"high"}],"selection":null},"wants_apply":false}');
INSERT INTO "sinks" VALUES('old_sink','file',31,'{"current":[{"sources":["resting"]}],"earlier":[]}','{"inode":1179674,"offset":524,"day":"2027-01-02T00:00:00Z"}','{"last_success":"2027-01-02T01:57:20.661646Z","error":null,"failing_since":null,"paused":false,"delivered":2,"refused_in_a_row":0,"events_looked_past":0}',1798855040603205,1798855041465489,NULL,NULL,NULL);
INSERT INTO "sinks" VALUES('shared','blocklist',NULL,'{"current":[],"earlier":[]}','{"generation":1798855042,"time":"2027-01-02T01:57:21.016456Z","counts":{"entries":7,"indicators":7,"ipv4_addresses":65536,"protected":{"allowed by hand: Ours":1,"listed by the source `vendor`":1,"listed in ours.txt":1},"skipped":0,"cut":0},"digest":"227dce398eeb0821cb1a8da185859406bbe081d9dbe94e864b35a9f9584abcb4","applied_in":null,"rendering":{"inputs":{"settings":"e1ca6207c9bbff5b","protection":["25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e","25a207873dbbfe8e184ed6884a9b73cb-b68549297969afc70d3043f13eb6769e","88d248af008e32cb2195d78032897675-b68549297969afc70d3043f13eb6769e"],"blocks_and_limits":"39b86f64ef2d7de07cd80fad558a44864a7fc6bc1c30468d02f355e208c9e6fd","is_stopped":false,"approval":null,"has_hold_ended":false,"readiness":null,"awaits_protection":false,"revisions":{"members":30,"sources":0,"details":0},"head":33},"outputs":[{"path":"/proc/self/cwd/out/shared.txt","stamp":{"inode":1179690,"length":15,"modified":"2027-01-02T01:57:21.429028Z"}}]},"taken_from":null}','{"last_success":"2027-01-02T01:57:21.017357Z","error":null,"failing_since":null,"paused":false,"delivered":0,"refused_in_a_row":0,"events_looked_past":0}',1798855040603205,NULL,NULL,NULL,'{"hold":{"since":"2027-01-02T01:57:21.5108Z","reason":{"shared_path":{"state_dir":"/proc/self/cwd/other"}},"filter":null,"selection":null},"basis":{"head":31,"format":"plain","selection":{"types":["ipv4","ipv6","domain"],"filter":[{"sources":["steady"],"min_confidence":"medium"}],"min_reports":null,"max_entries":null}},"wants_apply":false}');
INSERT INTO "sinks" VALUES('new_sink','file',31,'{"current":[{"sources":["resting"]}],"earlier":[]}',NULL,'{}',1798855041465489,NULL,NULL,NULL,'{"rename":{"since":"2027-01-02T01:57:21.465489Z","old_name":"old_sink"},"wants_apply":false}');
CREATE TABLE source_names (
    id             INTEGER PRIMARY KEY,
    name           TEXT NOT NULL UNIQUE,
    index_revision INTEGER NOT NULL,        -- rises whenever the source's `row_index` is written
    listings       INTEGER,                 -- how many entries that index has
    changed        INTEGER,                 -- when its listings last made an event
    changed_after  INTEGER                  -- the journal's head just before that
);
INSERT INTO "source_names" VALUES(1,'tried',0,NULL,NULL,NULL);
INSERT INTO "source_names" VALUES(2,'capped',2,1,1798855040614934,0);
INSERT INTO "source_names" VALUES(3,'gone',1,3,1798855040618456,1);
INSERT INTO "source_names" VALUES(4,'manual',1,2,1798855040621415,4);
INSERT INTO "source_names" VALUES(5,'old_source',1,3,1798855040624330,6);
INSERT INTO "source_names" VALUES(6,'ranges',4,2,1798855041390364,30);
INSERT INTO "source_names" VALUES(7,'resting',1,2,1798855040630538,10);
INSERT INTO "source_names" VALUES(8,'shrunk',1,6,1798855040633454,12);
INSERT INTO "source_names" VALUES(9,'steady',1,9,1798855040637461,18);
INSERT INTO "source_names" VALUES(10,'manual:block',1,1,1798855040912972,27);
CREATE TABLE sources (
    name   TEXT PRIMARY KEY,
    type   TEXT NOT NULL,
    cursor TEXT,                        -- JSON, by source type
    hold   TEXT,                        -- JSON Hold
    status TEXT NOT NULL                -- JSON SourceStatus
, sizes TEXT, control TEXT);
INSERT INTO "sources" VALUES('capped','list','{"time":"2027-01-02T01:57:21.727206Z","scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"709d8e2baced9ea652eaf468ff65787c05079b4ea3a3d75f30de52d1027dcb3f"},"validators":{"etag":null,"last_modified":null},"digest":"5ecee88bf9b4f83d75ef4bbed2897e0f","window_hours":null,"settled":false,"ended_with_line_break":true,"next_expiry":null}','{"since":"2027-01-02T01:57:21.478359Z","removals":0,"additions":2,"regrades":0,"baseline":1,"reason":{"too_many_additions":{"most":1}}}','{"last_attempt":"2027-01-02T01:57:21.72838Z","settings":"965ccf937afc5400","last_success":"2027-01-02T01:57:21.72838Z","first_sync_end":1,"newest_record":null,"failures":0,"error":null,"failing_since":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[{"time":"2027-01-02T01:57:21.727206Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:21.727206Z","size":1}]},"views":{"13708685d34790b9":{"domain":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:21.727206Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:21.727206Z","size":1}]}}},"470c8a194897fb64":{"domain":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:21.727206Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:21.727206Z","size":1}]}}},"507ecfd5e0f0f364":{},"627f0b99520f7d47":{},"77b8eead5b29ed0a":{},"8ec5e51b11d211bd":{},"a5d7f45b5550f97a":{},"c2f4dd8198383fef":{}},"needs_count":true}','{"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z"}');
INSERT INTO "sources" VALUES('gone','list',NULL,'{"since":"2027-01-02T01:57:21.465489Z","removals":3,"additions":0,"regrades":0,"baseline":3,"reason":{"source_shrinks":{"from":3,"to":0}}}','{"last_attempt":"2027-01-02T01:57:21.30723Z","settings":"2097fe1e7a5b7cf6","last_success":"2027-01-02T01:57:21.30723Z","first_sync_end":4,"newest_record":null,"failures":0,"error":null,"failing_since":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[{"time":"2027-01-02T01:57:21.717365Z","size":3,"low_before":3}],"lows":[{"time":"2027-01-02T01:57:21.717365Z","size":3}]},"views":{"13708685d34790b9":{"domain":{"now":3,"history":{"peaks":[{"time":"2027-01-02T01:57:21.717365Z","size":3,"low_before":3}],"lows":[{"time":"2027-01-02T01:57:21.717365Z","size":3}]}}},"470c8a194897fb64":{"domain":{"now":3,"history":{"peaks":[{"time":"2027-01-02T01:57:21.717365Z","size":3,"low_before":3}],"lows":[{"time":"2027-01-02T01:57:21.717365Z","size":3}]}}},"507ecfd5e0f0f364":{},"627f0b99520f7d47":{},"77b8eead5b29ed0a":{},"8ec5e51b11d211bd":{},"a5d7f45b5550f97a":{},"c2f4dd8198383fef":{}},"needs_count":true}','{"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z"}');
INSERT INTO "sources" VALUES('manual','list','{"time":"2027-01-02T01:57:21.729281Z","scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"e8a63275c85ff0b5f33255a18601b425da4fde06059abbbfe5dbacf94e3da8e3"},"validators":{"etag":null,"last_modified":null},"digest":"e50a4c6f644f3a39d7a3d2abe3782128","window_hours":null,"settled":true,"ended_with_line_break":true,"next_expiry":null}',NULL,'{"last_attempt":"2027-01-02T01:57:21.7297Z","settings":"ecfce8c737ceaea3","last_success":"2027-01-02T01:57:21.7297Z","first_sync_end":6,"newest_record":null,"failures":0,"error":null,"failing_since":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[{"time":"2027-01-02T01:57:20.62141Z","size":2,"low_before":2}],"lows":[{"time":"2027-01-02T01:57:20.62141Z","size":2}]},"views":{"13708685d34790b9":{"domain":{"now":2,"history":{"peaks":[{"time":"2027-01-02T01:57:20.62141Z","size":2,"low_before":2}],"lows":[{"time":"2027-01-02T01:57:20.62141Z","size":2}]}}},"470c8a194897fb64":{"domain":{"now":2,"history":{"peaks":[{"time":"2027-01-02T01:57:20.62141Z","size":2,"low_before":2}],"lows":[{"time":"2027-01-02T01:57:20.62141Z","size":2}]}}},"77b8eead5b29ed0a":{},"7d2f4940722898b9":{},"8ec5e51b11d211bd":{},"a5d7f45b5550f97a":{},"ad1405f7171a68a9":{}},"needs_count":false}','{"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z"}');
INSERT INTO "sources" VALUES('old_source','list','{"time":"2027-01-02T01:57:21.309569Z","scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"77f520c8e00fca11f5793e9ee6af2b03532e348243ae2703e15b56724d65ba7e"},"validators":{"etag":null,"last_modified":null},"digest":"59d8fdba5c8094efba039c0ab465fd06","window_hours":null,"settled":true,"ended_with_line_break":true,"next_expiry":null}',NULL,'{"last_attempt":"2027-01-02T01:57:21.310004Z","settings":"bae16fa5138c9b31","last_success":"2027-01-02T01:57:21.310004Z","first_sync_end":9,"newest_record":null,"failures":0,"error":null,"failing_since":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[{"time":"2027-01-02T01:57:20.624325Z","size":3,"low_before":3}],"lows":[{"time":"2027-01-02T01:57:20.624325Z","size":3}]},"views":{"13708685d34790b9":{"domain":{"now":3,"history":{"peaks":[{"time":"2027-01-02T01:57:20.624325Z","size":3,"low_before":3}],"lows":[{"time":"2027-01-02T01:57:20.624325Z","size":3}]}}},"470c8a194897fb64":{"domain":{"now":3,"history":{"peaks":[{"time":"2027-01-02T01:57:20.624325Z","size":3,"low_before":3}],"lows":[{"time":"2027-01-02T01:57:20.624325Z","size":3}]}}},"77b8eead5b29ed0a":{},"7d2f4940722898b9":{},"8ec5e51b11d211bd":{},"a5d7f45b5550f97a":{},"ad1405f7171a68a9":{}},"needs_count":false}','{"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z"}');
INSERT INTO "sources" VALUES('ranges','list','{"time":"2027-01-02T01:57:21.730792Z","scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"bc023692e687f1309b2c257cf55f3e40d4f77df213f1d4dbd84788d9410a0543"},"validators":{"etag":null,"last_modified":null},"digest":"2947bc4b515fa776849867e1051a8fc7","window_hours":null,"settled":true,"ended_with_line_break":true,"next_expiry":null}',NULL,'{"last_attempt":"2027-01-02T01:57:21.731189Z","settings":"f75eddac90ad3a18","last_success":"2027-01-02T01:57:21.731189Z","first_sync_end":10,"newest_record":null,"failures":0,"error":null,"failing_since":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[{"time":"2027-01-02T01:57:21.483111Z","size":2,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:21.311509Z","size":1}]},"views":{"13708685d34790b9":{},"470c8a194897fb64":{"ip":{"now":2,"history":{"peaks":[{"time":"2027-01-02T01:57:21.483111Z","size":2,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:21.311509Z","size":1}]}}},"507ecfd5e0f0f364":{},"627f0b99520f7d47":{},"77b8eead5b29ed0a":{},"8ec5e51b11d211bd":{},"a5d7f45b5550f97a":{"ip":{"now":2,"history":{"peaks":[{"time":"2027-01-02T01:57:21.483111Z","size":2,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:21.311509Z","size":1}]}}},"c2f4dd8198383fef":{}},"needs_count":false}','{"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z"}');
INSERT INTO "sources" VALUES('resting','list','{"time":"2027-01-02T01:57:21.090559Z","scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"b40c2d87aa4ed2dba15cf6bb52f0e4af0d7dd73abfb019d1f4fce8895f4064a0"},"validators":{"etag":null,"last_modified":null},"digest":"b9b7974f664d7763dc4da832d839c91","window_hours":null,"settled":true,"ended_with_line_break":true,"next_expiry":null}',NULL,'{"last_attempt":"2027-01-02T01:57:21.090966Z","settings":"fa690cf07a0e1808","last_success":"2027-01-02T01:57:21.090966Z","first_sync_end":12,"newest_record":null,"failures":0,"error":null,"failing_since":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[{"time":"2027-01-02T01:57:20.630533Z","size":2,"low_before":2}],"lows":[{"time":"2027-01-02T01:57:20.630533Z","size":2}]},"views":{"13708685d34790b9":{"domain":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:20.630533Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:20.630533Z","size":1}]}}},"470c8a194897fb64":{"ip":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:20.630533Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:20.630533Z","size":1}]}},"domain":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:20.630533Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:20.630533Z","size":1}]}}},"77b8eead5b29ed0a":{"ip":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:20.630533Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:20.630533Z","size":1}]}},"domain":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:20.630533Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:20.630533Z","size":1}]}}},"7d2f4940722898b9":{},"8ec5e51b11d211bd":{},"a5d7f45b5550f97a":{},"ad1405f7171a68a9":{"ip":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:20.630533Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:20.630533Z","size":1}]}}}},"needs_count":false}','{"pause":{"since":"2027-01-02T01:57:21.167568Z","user":"root","reason":"Resting"},"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z"}');
INSERT INTO "sources" VALUES('shrunk','list','{"time":"2027-01-02T01:57:21.732692Z","scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"359f127af5e5980abf19dfca21f317343687d03eb94f03a8dd34ba52cf9a38fb"},"validators":{"etag":null,"last_modified":null},"digest":"52bf65b4490c37fc23eaa3b706786fcc","window_hours":null,"settled":false,"ended_with_line_break":true,"next_expiry":null}','{"since":"2027-01-02T01:57:21.485735Z","removals":5,"additions":1,"regrades":0,"baseline":6,"reason":{"source_shrinks":{"from":6,"to":2}}}','{"last_attempt":"2027-01-02T01:57:21.734023Z","settings":"46754e96521d5e48","last_success":"2027-01-02T01:57:21.734023Z","first_sync_end":18,"newest_record":null,"failures":0,"error":null,"failing_since":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[{"time":"2027-01-02T01:57:21.732692Z","size":6,"low_before":6}],"lows":[{"time":"2027-01-02T01:57:21.732692Z","size":6}]},"views":{"13708685d34790b9":{"domain":{"now":5,"history":{"peaks":[{"time":"2027-01-02T01:57:21.732692Z","size":5,"low_before":5}],"lows":[{"time":"2027-01-02T01:57:21.732692Z","size":5}]}}},"470c8a194897fb64":{"ip":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:21.732692Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:21.732692Z","size":1}]}},"domain":{"now":5,"history":{"peaks":[{"time":"2027-01-02T01:57:21.732692Z","size":5,"low_before":5}],"lows":[{"time":"2027-01-02T01:57:21.732692Z","size":5}]}}},"507ecfd5e0f0f364":{},"627f0b99520f7d47":{},"77b8eead5b29ed0a":{},"8ec5e51b11d211bd":{},"a5d7f45b5550f97a":{},"c2f4dd8198383fef":{}},"needs_count":true}','{"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z"}');
INSERT INTO "sources" VALUES('steady','list','{"time":"2027-01-02T01:57:21.735034Z","scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"fab97fed0991d65a66fad9279d42f39454202cd1792f4f9715b2afb6147055a0"},"validators":{"etag":null,"last_modified":null},"digest":"b5f36342784a5593eed32ffdbdf6a71a","window_hours":null,"settled":true,"ended_with_line_break":true,"next_expiry":null}',NULL,'{"last_attempt":"2027-01-02T01:57:21.735435Z","settings":"ea76f98910c74740","last_success":"2027-01-02T01:57:21.735435Z","first_sync_end":27,"newest_record":null,"failures":0,"error":null,"failing_since":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[{"time":"2027-01-02T01:57:20.637456Z","size":9,"low_before":9}],"lows":[{"time":"2027-01-02T01:57:20.637456Z","size":9}]},"views":{"13708685d34790b9":{"domain":{"now":8,"history":{"peaks":[{"time":"2027-01-02T01:57:20.637456Z","size":8,"low_before":8}],"lows":[{"time":"2027-01-02T01:57:20.637456Z","size":8}]}}},"470c8a194897fb64":{"ip":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:20.637456Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:20.637456Z","size":1}]}},"domain":{"now":8,"history":{"peaks":[{"time":"2027-01-02T01:57:20.637456Z","size":8,"low_before":8}],"lows":[{"time":"2027-01-02T01:57:20.637456Z","size":8}]}}},"77b8eead5b29ed0a":{},"7d2f4940722898b9":{"ip":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:20.637456Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:20.637456Z","size":1}]}},"domain":{"now":8,"history":{"peaks":[{"time":"2027-01-02T01:57:20.637456Z","size":8,"low_before":8}],"lows":[{"time":"2027-01-02T01:57:20.637456Z","size":8}]}}},"8ec5e51b11d211bd":{"ip":{"now":1,"history":{"peaks":[{"time":"2027-01-02T01:57:20.637456Z","size":1,"low_before":1}],"lows":[{"time":"2027-01-02T01:57:20.637456Z","size":1}]}},"domain":{"now":8,"history":{"peaks":[{"time":"2027-01-02T01:57:20.637456Z","size":8,"low_before":8}],"lows":[{"time":"2027-01-02T01:57:20.637456Z","size":8}]}}},"a5d7f45b5550f97a":{},"ad1405f7171a68a9":{}},"needs_count":false}','{"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z"}');
INSERT INTO "sources" VALUES('tried','list','{"time":"2027-01-02T01:57:21.736301Z","scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"e85e79dc839e80fb5bf93981d3e108d34068d23752e4d7a595d38e4f90ce177b"},"validators":{"etag":null,"last_modified":null},"digest":"5f6e9a124d0be9341d9098d1f16c5860","window_hours":null,"settled":true,"ended_with_line_break":true,"next_expiry":null}',NULL,'{"last_attempt":"2027-01-02T01:57:21.736687Z","settings":"fa52ee7d717d0620","last_success":"2027-01-02T01:57:21.736687Z","first_sync_end":27,"newest_record":null,"failures":0,"error":null,"failing_since":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[],"lows":[]},"views":{},"needs_count":true}','{"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z","trial":{"entries":2,"changed":"2027-01-02T01:57:20.640687Z"}}');
INSERT INTO "sources" VALUES('vendor','list','{"scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"5532e5d1c227dad27087c480adf47d9f141814cdf9f74a7989b0b1423fe0dc7e"},"held_scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"5532e5d1c227dad27087c480adf47d9f141814cdf9f74a7989b0b1423fe0dc7e"},"validators":{"etag":null,"last_modified":null},"peak":{"entries":6,"seen_at":"2027-01-02T01:57:21.300837Z"}}','{"since":"2027-01-02T01:57:21.474198Z","removals":5,"additions":0,"regrades":0,"baseline":6,"reason":{"protection_shrinks":{"from":6,"to":1}}}','{"last_attempt":"2027-01-02T01:57:21.724588Z","settings":"8569536eaf2ab78a","last_success":"2027-01-02T01:57:21.724588Z","first_sync_end":0,"newest_record":null,"failures":0,"error":null,"failing_since":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[],"lows":[]},"views":{},"needs_count":true}','{"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z","protecting":{"revision":1,"is_waived":false}}');
INSERT INTO "sources" VALUES('waived','list',NULL,NULL,'{"last_attempt":"2027-01-02T01:57:21.725652Z","settings":"f542446e1a1260a5","last_success":null,"first_sync_end":0,"newest_record":null,"failures":6,"error":"cannot read /proc/self/cwd/missing.txt: No such file or directory (os error 2)","failing_since":"2027-01-02T01:57:20.61302Z","retry_at":"2027-01-02T01:57:48.888811Z","parked":false,"waiting_until":null,"rejected":0,"unreadable_fields":0,"unreadable_field":null,"why_empty":null,"backlog":[],"wait":null}','{"whole":{"peaks":[],"lows":[]},"views":{},"needs_count":true}','{"was_rolled_back":false,"registered":"2027-01-02T01:57:20.603205Z","accepted_as_frozen":"2027-01-02T01:57:20.70269Z","protecting":{"revision":0,"is_waived":true}}');
INSERT INTO "sources" VALUES('new_source','list',NULL,NULL,'{}',NULL,'{"rename":{"since":"2027-01-02T01:57:21.465489Z","old_name":"old_source"},"was_rolled_back":false,"registered":"2027-01-02T01:57:21.465489Z"}');
CREATE TABLE trial_entries (
    key     BLOB NOT NULL,
    source  INTEGER NOT NULL,               -- in source_names
    added   INTEGER NOT NULL,
    listing BLOB NOT NULL,                  -- ListingColumns
    PRIMARY KEY (key, source)
) WITHOUT ROWID;
INSERT INTO "trial_entries" VALUES(X'017472696564302E6578616D706C65',1,1798855040640687,X'01010000000100000000');
INSERT INTO "trial_entries" VALUES(X'017472696564312E6578616D706C65',1,1798855040640687,X'01010000000100000000');
CREATE TABLE turnover (
    source  INTEGER NOT NULL,               -- in source_names
    day     INTEGER NOT NULL,
    added   INTEGER NOT NULL,
    removed INTEGER NOT NULL,
    earlier INTEGER NOT NULL,               -- how often a second source listed a value that only this one had
    later   INTEGER NOT NULL,               -- how often it listed a value that another had already
    PRIMARY KEY (source, day)
) WITHOUT ROWID;
INSERT INTO "turnover" VALUES(6,1798848000000000,1,0,0,0);
CREATE INDEX reports_by_date ON reports (kind, date);
CREATE INDEX reports_by_upstream_id ON reports (upstream_id) WHERE upstream_id IS NOT NULL;
CREATE INDEX reports_by_natural_id ON reports (natural_id) WHERE natural_id IS NOT NULL;
CREATE INDEX reports_wanting_detail ON reports (kind, wants_detail, date) WHERE wants_detail > 0;
CREATE INDEX ledger_by_time ON ledger (time);
CREATE INDEX objects_that_age ON objects (added) WHERE NOT lasting;
CREATE INDEX parts_by_expiry ON parts (source, expires) WHERE expires IS NOT NULL;
CREATE INDEX part_rows_by_part ON part_rows (part);
CREATE INDEX part_rows_by_key ON part_rows (key);
DELETE FROM "sqlite_sequence";
COMMIT;
PRAGMA application_id = 1768907635;
PRAGMA user_version = 3;
