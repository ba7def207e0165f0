PRAGMA foreign_keys = OFF;
BEGIN TRANSACTION;
CREATE TABLE allowances (
    key     TEXT PRIMARY KEY,
    reason  TEXT,
    created INTEGER NOT NULL,
    until   INTEGER
);
INSERT INTO "allowances" VALUES('ipv4:192.0.2.10','our own',1798210721081942,NULL);
CREATE TABLE backfills (
    source   TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    request  TEXT NOT NULL,             -- the range as the user wrote it
    progress TEXT NOT NULL,             -- JSON, by source type
    PRIMARY KEY (source, request)
);
CREATE TABLE daily_changes (
    day     INTEGER PRIMARY KEY,
    added   INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    removed INTEGER NOT NULL
);
INSERT INTO "daily_changes" VALUES(1798156800000000,14,1,0);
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
    round   INTEGER NOT NULL,           -- the version of the last merge that held it
    PRIMARY KEY (source, key)
) WITHOUT ROWID;
INSERT INTO "held" VALUES('own','domain:own.example','expired',NULL,1798210722683960,1,1798210722684000);
CREATE TABLE indicators (
    key       TEXT PRIMARY KEY,
    standing  TEXT NOT NULL,            -- live, historical or removed
    listings  TEXT NOT NULL,            -- JSON Listings; once removed, the last that it had
    protected TEXT,
    created   INTEGER NOT NULL,
    version   INTEGER NOT NULL,
    last_seq  INTEGER NOT NULL          -- the head of its chain in the journal
) WITHOUT ROWID;
INSERT INTO "indicators" VALUES('domain:innocent-bystander.example','live','{"iocs":{"confidence":"medium","reason":"Named in a report","first_seen":"2026-12-24T18:58:38.701187Z","last_seen":"2026-12-24T18:58:38.701187Z"}}',NULL,1798210719766000,1798210719766000,1);
INSERT INTO "indicators" VALUES('domain:login-portal.example','live','{"iocs":{"confidence":"high","reason":"Phishing page","first_seen":"2026-12-25T12:58:38.701182Z","last_seen":"2026-12-25T12:58:38.701182Z"}}',NULL,1798210719766000,1798210719766000,2);
INSERT INTO "indicators" VALUES('domain:own.example','live','{"own":{"confidence":"medium","tags":["ours"]}}',NULL,1798210719796000,1798210719796000,14);
INSERT INTO "indicators" VALUES('domain:update-check.example','live','{"iocs":{"confidence":"low","reason":"Named once, without context","first_seen":"2026-12-23T14:58:38.701185Z","last_seen":"2026-12-23T14:58:38.701185Z"}}',NULL,1798210719766000,1798210719766000,3);
INSERT INTO "indicators" VALUES('ipv4:192.0.2.10','live','{"iocs":{"confidence":"high","reason":"Command server of an invented loader","first_seen":"2026-12-25T09:58:38.701155Z","last_seen":"2026-12-25T09:58:38.701155Z"}}','allowed by hand: our own',1798210719766000,1798210721103000,15);
INSERT INTO "indicators" VALUES('ipv4:198.51.100.0/25','live','{"iocs":{"confidence":"high","reason":"Bulletproof hosting range","first_seen":"2026-12-24T08:58:38.701169Z","last_seen":"2026-12-24T08:58:38.701169Z"}}',NULL,1798210719766000,1798210719766000,5);
INSERT INTO "indicators" VALUES('ipv4:198.51.100.128/25','live','{"iocs":{"confidence":"high","reason":"Bulletproof hosting range","first_seen":"2026-12-24T08:58:38.701172Z","last_seen":"2026-12-24T08:58:38.701172Z"}}',NULL,1798210719766000,1798210719766000,6);
INSERT INTO "indicators" VALUES('ipv4:203.0.113.7','live','{"iocs":{"confidence":"high","reason":"Scanner seen in one report","first_seen":"2026-11-26T10:58:38.701175Z","last_seen":"2026-11-26T10:58:38.701175Z"}}',NULL,1798210719766000,1798210719766000,7);
INSERT INTO "indicators" VALUES('ipv4:8.8.8.8','live','{"iocs":{"confidence":"high","reason":"The malware checks its connection here","first_seen":"2026-12-25T05:58:38.701177Z","last_seen":"2026-12-25T05:58:38.701177Z"}}','Google Public DNS',1798210719766000,1798210719766000,8);
INSERT INTO "indicators" VALUES('ipv6:2001:db8:bad::1','live','{"iocs":{"confidence":"high","reason":"Command server of an invented loader","first_seen":"2026-12-25T09:58:38.70118Z","last_seen":"2026-12-25T09:58:38.70118Z"}}',NULL,1798210719766000,1798210719766000,9);
INSERT INTO "indicators" VALUES('sha256:5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d','live','{"iocs":{"confidence":"high","reason":"The loader itself","first_seen":"2026-12-25T09:58:38.70119Z","last_seen":"2026-12-25T09:58:38.70119Z"}}',NULL,1798210719766000,1798210719766000,10);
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
, first_seq INTEGER);
INSERT INTO "journal" VALUES(10,X'005BCCAD338E4F678061917D6E7A27A2',1798210719766648,1798210719766000,1798210719766000,'added',NULL,0,NULL,NULL,'','["iocs",[["domain:innocent-bystander.example",{"confidence":"medium","reason":"Named in a report","first_seen":"2026-12-24T18:58:38.701187Z","last_seen":"2026-12-24T18:58:38.701187Z"},null],["domain:login-portal.example",{"confidence":"high","reason":"Phishing page","first_seen":"2026-12-25T12:58:38.701182Z","last_seen":"2026-12-25T12:58:38.701182Z"},null],["domain:update-check.example",{"confidence":"low","reason":"Named once, without context","first_seen":"2026-12-23T14:58:38.701185Z","last_seen":"2026-12-23T14:58:38.701185Z"},null],["ipv4:192.0.2.10",{"confidence":"high","reason":"Command server of an invented loader","first_seen":"2026-12-25T09:58:38.701155Z","last_seen":"2026-12-25T09:58:38.701155Z"},null],["ipv4:198.51.100.0/25",{"confidence":"high","reason":"Bulletproof hosting range","first_seen":"2026-12-24T08:58:38.701169Z","last_seen":"2026-12-24T08:58:38.701169Z"},null],["ipv4:198.51.100.128/25",{"confidence":"high","reason":"Bulletproof hosting range","first_seen":"2026-12-24T08:58:38.701172Z","last_seen":"2026-12-24T08:58:38.701172Z"},null],["ipv4:203.0.113.7",{"confidence":"high","reason":"Scanner seen in one report","first_seen":"2026-11-26T10:58:38.701175Z","last_seen":"2026-11-26T10:58:38.701175Z"},null],["ipv4:8.8.8.8",{"confidence":"high","reason":"The malware checks its connection here","first_seen":"2026-12-25T05:58:38.701177Z","last_seen":"2026-12-25T05:58:38.701177Z"},"Google Public DNS"],["ipv6:2001:db8:bad::1",{"confidence":"high","reason":"Command server of an invented loader","first_seen":"2026-12-25T09:58:38.70118Z","last_seen":"2026-12-25T09:58:38.70118Z"},null],["sha256:5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d",{"confidence":"high","reason":"The loader itself","first_seen":"2026-12-25T09:58:38.70119Z","last_seen":"2026-12-25T09:58:38.70119Z"},null]]]',NULL,1);
INSERT INTO "journal" VALUES(11,X'EFAF1280559C4FCAB4A8140E65665B3E',1798210719775996,1798210719775000,1798210719775000,'added',NULL,0,NULL,NULL,'victim:0000000000000001','{"sources":["victims"],"record":{"victim":{"id":"0000000000000001","name":"Example Company 1","group":"inventedlock","discovered":"2026-12-25T08:58:38.701201Z","country":"DE","sector":"Manufacturing","status":"listed","extra":{"first_party":false}}}}',NULL,NULL);
INSERT INTO "journal" VALUES(12,X'EEBFFC9D83194CDBB8DB9AA18B717133',1798210719792406,1798210719792000,1798210719792000,'added',NULL,0,NULL,NULL,'CVE-2099-10001','{"sources":["cves"],"record":{"vulnerability":{"cve_id":"CVE-2099-10001","description":"An invented flaw in an invented product.","cvss_v3_score":9.8,"cvss_v3_severity":"critical","epss_score":0.01,"in_kev":false,"has_exploit":false,"affected_vendors":["examplesoft"],"published_date":"2026-12-24T18:58:38.701194Z","last_modified":"2026-12-24T18:58:38.701194Z"}}}',NULL,NULL);
INSERT INTO "journal" VALUES(13,X'60A1B64C096242DA9B5B0F4ED8D3D191',1798210719792406,1798210719792000,1798210719792000,'added',NULL,0,NULL,NULL,'CVE-2099-10002','{"sources":["cves"],"record":{"vulnerability":{"cve_id":"CVE-2099-10002","description":"An invented flaw in an invented product.","cvss_v3_score":5.3,"cvss_v3_severity":"medium","epss_score":0.01,"in_kev":false,"has_exploit":false,"affected_vendors":["examplesoft"],"published_date":"2026-12-23T22:58:38.701199Z","last_modified":"2026-12-23T22:58:38.701199Z"}}}',NULL,NULL);
INSERT INTO "journal" VALUES(14,X'E48518B4C730434BB6D5A5ABDA312E01',1798210719796753,1798210719796000,1798210719796000,'added',NULL,0,NULL,NULL,'','["own",[["domain:own.example",{"confidence":"medium","tags":["ours"]},null]]]',NULL,14);
INSERT INTO "journal" VALUES(15,X'37021E3C22504EBCA4D1BD38889AB299',1798210721103023,1798210721103000,1798210719766000,'updated',NULL,0,NULL,4,'ipv4:192.0.2.10','{"sources":["iocs"],"record":{"indicator":{"type":"ipv4","value":"192.0.2.10","confidence":"high","active":false,"protected":"allowed by hand: our own","reason":"Command server of an invented loader","first_seen":"2026-12-25T09:58:38.701155Z","last_seen":"2026-12-25T09:58:38.701155Z"}}}','{"sources":["iocs"],"record":{"indicator":{"type":"ipv4","value":"192.0.2.10","confidence":"high","active":true,"reason":"Command server of an invented loader","first_seen":"2026-12-25T09:58:38.701155Z","last_seen":"2026-12-25T09:58:38.701155Z"}}}',NULL);
CREATE TABLE ledger (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    time    INTEGER NOT NULL,
    cost    INTEGER NOT NULL,
    settled INTEGER NOT NULL
);
INSERT INTO "ledger" VALUES(1,1798210719755303,0,1);
INSERT INTO "ledger" VALUES(2,1798210719759561,0,1);
INSERT INTO "ledger" VALUES(3,1798210719764567,3,1);
INSERT INTO "ledger" VALUES(4,1798210719774225,1,1);
INSERT INTO "ledger" VALUES(5,1798210719779740,1,1);
INSERT INTO "ledger" VALUES(6,1798210719786642,1,1);
INSERT INTO "ledger" VALUES(7,1798210719791116,1,1);
INSERT INTO "ledger" VALUES(8,1798210722629079,0,1);
INSERT INTO "ledger" VALUES(9,1798210722635189,3,1);
INSERT INTO "ledger" VALUES(10,1798210722644929,1,1);
INSERT INTO "ledger" VALUES(11,1798210722655420,1,1);
INSERT INTO "ledger" VALUES(12,1798210722661649,1,1);
INSERT INTO "ledger" VALUES(13,1798210722667456,1,1);
INSERT INTO "ledger" VALUES(14,1798210722672660,1,1);
INSERT INTO "ledger" VALUES(15,1798210722677768,1,1);
CREATE TABLE meta (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL                 -- JSON
) WITHOUT ROWID;
INSERT INTO "meta" VALUES('account','{"key_digest":"31f618eb","tier":"starter","per_minute":120,"scopes":["threats:read","iocs:read","entities:read","vulns:read","darkweb:read","feeds:read","alerts:read"],"lookback_days":null,"budget":{"daily":1000},"remaining":984,"resets_at":"2026-12-26T00:00:00Z","pack_balance":0,"pack_spent":0,"listed_costs":{"default":1,"iocs_feed":3,"search":5},"seen_costs":{"/darkweb/ransomware/victims":1,"/darkweb/ransomware/victims/facets":1,"/iocs/feed":3,"/vulnerabilities":1},"paused_until":null,"skew_micros":0,"dated":"2026-12-25T14:58:42Z","refreshed_at":"2026-12-25T14:58:42.631064Z","extras":{"/darkweb/ransomware/victims":["ingested_since"],"/iocs/feed":["category"],"/threats":["ingested_since"],"/vulnerabilities":["ingested_since"]},"extras_at":"2026-12-25T14:58:39.760687Z"}');
INSERT INTO "meta" VALUES('protection','"fd5d8b6e2ae120885daf63bf0c3537573b732d21b7731f626bdf61bf823259f5"');
INSERT INTO "meta" VALUES('revision','8');
INSERT INTO "meta" VALUES('version','"2026-12-25T14:58:42.684Z"');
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
INSERT INTO "objects" VALUES('taxii:all',1798210719803138,'identity','identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157',1577836800000000,1,'{"type":"identity","spec_version":"2.1","id":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","created":"2020-01-01T00:00:00.000Z","modified":"2020-01-01T00:00:00.000Z","name":"iocsync","description":"Publishes threat intelligence with iocsync.","identity_class":"system"}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803139,'marking-definition','marking-definition--f88d31f6-486f-44da-b317-01333bde0b82',1484870400000000,1,'{"type":"marking-definition","spec_version":"2.1","id":"marking-definition--f88d31f6-486f-44da-b317-01333bde0b82","created":"2017-01-20T00:00:00.000Z","name":"TLP:AMBER","definition":{"tlp":"amber"},"definition_type":"tlp"}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803140,'indicator','indicator--2307967a-e479-53fe-8629-b25292abde3e',1798210719766000,1,'{"type":"indicator","spec_version":"2.1","id":"indicator--2307967a-e479-53fe-8629-b25292abde3e","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:39.766Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"innocent-bystander.example","description":"Named in a report","indicator_types":["malicious-activity"],"pattern":"[domain-name:value = ''innocent-bystander.example'']","pattern_type":"stix","valid_from":"2026-12-24T18:58:38.701Z","confidence":50,"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803141,'indicator','indicator--88b5dd3b-0b6d-5c5f-8e66-d8c398f92f99',1798210719766000,1,'{"type":"indicator","spec_version":"2.1","id":"indicator--88b5dd3b-0b6d-5c5f-8e66-d8c398f92f99","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:39.766Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"login-portal.example","description":"Phishing page","indicator_types":["malicious-activity"],"pattern":"[domain-name:value = ''login-portal.example'']","pattern_type":"stix","valid_from":"2026-12-25T12:58:38.701Z","confidence":85,"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803142,'indicator','indicator--f666cf1e-9c23-5e57-8448-d63613b433af',1798210719766000,1,'{"type":"indicator","spec_version":"2.1","id":"indicator--f666cf1e-9c23-5e57-8448-d63613b433af","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:39.766Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"update-check.example","description":"Named once, without context","indicator_types":["malicious-activity"],"pattern":"[domain-name:value = ''update-check.example'']","pattern_type":"stix","valid_from":"2026-12-23T14:58:38.701Z","confidence":15,"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803143,'indicator','indicator--be583080-ab6d-5a95-afbd-632538b55096',1798210719766000,1,'{"type":"indicator","spec_version":"2.1","id":"indicator--be583080-ab6d-5a95-afbd-632538b55096","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:39.766Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"192.0.2.10","description":"Command server of an invented loader","indicator_types":["malicious-activity"],"pattern":"[ipv4-addr:value = ''192.0.2.10'']","pattern_type":"stix","valid_from":"2026-12-25T09:58:38.701Z","confidence":85,"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803144,'indicator','indicator--5829e04b-9530-54b5-845a-f5e38c4f123c',1798210719766000,1,'{"type":"indicator","spec_version":"2.1","id":"indicator--5829e04b-9530-54b5-845a-f5e38c4f123c","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:39.766Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"198.51.100.0/25","description":"Bulletproof hosting range","indicator_types":["malicious-activity"],"pattern":"[ipv4-addr:value = ''198.51.100.0/25'']","pattern_type":"stix","valid_from":"2026-12-24T08:58:38.701Z","confidence":85,"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803145,'indicator','indicator--d1565c0b-04e6-5035-873b-7b2082de2975',1798210719766000,1,'{"type":"indicator","spec_version":"2.1","id":"indicator--d1565c0b-04e6-5035-873b-7b2082de2975","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:39.766Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"198.51.100.128/25","description":"Bulletproof hosting range","indicator_types":["malicious-activity"],"pattern":"[ipv4-addr:value = ''198.51.100.128/25'']","pattern_type":"stix","valid_from":"2026-12-24T08:58:38.701Z","confidence":85,"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803146,'indicator','indicator--0adc14c4-d5fa-5c73-b849-57f78c3e5982',1798210719766000,1,'{"type":"indicator","spec_version":"2.1","id":"indicator--0adc14c4-d5fa-5c73-b849-57f78c3e5982","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:39.766Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"203.0.113.7","description":"Scanner seen in one report","indicator_types":["malicious-activity"],"pattern":"[ipv4-addr:value = ''203.0.113.7'']","pattern_type":"stix","valid_from":"2026-11-26T10:58:38.701Z","confidence":85,"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803147,'indicator','indicator--21ae4263-801a-5ee3-a594-1ff367c6b955',1798210719766000,0,'{"type":"indicator","spec_version":"2.1","id":"indicator--21ae4263-801a-5ee3-a594-1ff367c6b955","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:39.766Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"8.8.8.8","description":"The malware checks its connection here","indicator_types":["malicious-activity"],"pattern":"[ipv4-addr:value = ''8.8.8.8'']","pattern_type":"stix","valid_from":"2026-12-25T05:58:38.701Z","valid_until":"2026-12-25T14:58:39.765Z","confidence":85,"labels":["protected"],"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803148,'indicator','indicator--43584510-e0de-54c2-9549-55a7706f2165',1798210719766000,1,'{"type":"indicator","spec_version":"2.1","id":"indicator--43584510-e0de-54c2-9549-55a7706f2165","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:39.766Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"2001:db8:bad::1","description":"Command server of an invented loader","indicator_types":["malicious-activity"],"pattern":"[ipv6-addr:value = ''2001:db8:bad::1'']","pattern_type":"stix","valid_from":"2026-12-25T09:58:38.701Z","confidence":85,"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803149,'indicator','indicator--d9f36646-62f4-53e2-8fbf-4e4c6234d9bc',1798210719766000,1,'{"type":"indicator","spec_version":"2.1","id":"indicator--d9f36646-62f4-53e2-8fbf-4e4c6234d9bc","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:39.766Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d","description":"The loader itself","indicator_types":["malicious-activity"],"pattern":"[file:hashes.''SHA-256'' = ''5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d5a1d'']","pattern_type":"stix","valid_from":"2026-12-25T09:58:38.701Z","confidence":85,"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803150,'identity','identity--53f514aa-155c-5dfa-9637-ea23aa588055',1798210719775000,0,'{"type":"identity","spec_version":"2.1","id":"identity--53f514aa-155c-5dfa-9637-ea23aa588055","created":"2026-12-25T14:58:39.775Z","modified":"2026-12-25T14:58:39.775Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"Example Company 1","description":"Example Company 1","identity_class":"organization","labels":["country:DE","sector:Manufacturing","status:listed","ransomware-victim"],"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803151,'intrusion-set','intrusion-set--075d2e82-528b-5e43-99f5-610ace0c8f29',1577836800000000,1,'{"type":"intrusion-set","spec_version":"2.1","id":"intrusion-set--075d2e82-528b-5e43-99f5-610ace0c8f29","created":"2020-01-01T00:00:00.000Z","modified":"2020-01-01T00:00:00.000Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"inventedlock","description":"A ransomware group with a leak site.","object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803152,'relationship','relationship--46cb360b-2755-52bf-93e7-73e635004e01',1798210719775000,0,'{"type":"relationship","spec_version":"2.1","id":"relationship--46cb360b-2755-52bf-93e7-73e635004e01","created":"2026-12-25T14:58:39.775Z","modified":"2026-12-25T14:58:39.775Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","description":"Claimed on the group''s leak site. A claim does not confirm a breach.","relationship_type":"targets","source_ref":"intrusion-set--075d2e82-528b-5e43-99f5-610ace0c8f29","target_ref":"identity--53f514aa-155c-5dfa-9637-ea23aa588055","labels":["status:listed"],"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803153,'vulnerability','vulnerability--9972e266-c841-5da6-81ce-2bc6b991382d',1798210719792000,0,'{"type":"vulnerability","spec_version":"2.1","id":"vulnerability--9972e266-c841-5da6-81ce-2bc6b991382d","created":"2026-12-25T14:58:39.792Z","modified":"2026-12-25T14:58:39.792Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"CVE-2099-10001","description":"An invented flaw in an invented product.","labels":["cvss:9.8","severity:critical","epss:0.01","vendor:examplesoft"],"external_references":[{"source_name":"cve","external_id":"CVE-2099-10001"}],"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803154,'vulnerability','vulnerability--1c75265a-722b-5ee5-aacc-69d38781e1a9',1798210719792000,0,'{"type":"vulnerability","spec_version":"2.1","id":"vulnerability--1c75265a-722b-5ee5-aacc-69d38781e1a9","created":"2026-12-25T14:58:39.792Z","modified":"2026-12-25T14:58:39.792Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"CVE-2099-10002","description":"An invented flaw in an invented product.","labels":["cvss:5.3","severity:medium","epss:0.01","vendor:examplesoft"],"external_references":[{"source_name":"cve","external_id":"CVE-2099-10002"}],"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210719803155,'indicator','indicator--54b0c26a-1301-55af-90e3-68ef58d43c14',1798210719796000,1,'{"type":"indicator","spec_version":"2.1","id":"indicator--54b0c26a-1301-55af-90e3-68ef58d43c14","created":"2026-12-25T14:58:39.796Z","modified":"2026-12-25T14:58:39.796Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"own.example","description":"own.example","indicator_types":["malicious-activity"],"pattern":"[domain-name:value = ''own.example'']","pattern_type":"stix","valid_from":"2026-12-25T14:58:39.796Z","confidence":50,"labels":["ours"],"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
INSERT INTO "objects" VALUES('taxii:all',1798210721109600,'indicator','indicator--be583080-ab6d-5a95-afbd-632538b55096',1798210721103000,0,'{"type":"indicator","spec_version":"2.1","id":"indicator--be583080-ab6d-5a95-afbd-632538b55096","created":"2026-12-25T14:58:39.766Z","modified":"2026-12-25T14:58:41.103Z","created_by_ref":"identity--ac97e41b-3bc2-55ad-ae98-e3bd2c395157","name":"192.0.2.10","description":"Command server of an invented loader","indicator_types":["malicious-activity"],"pattern":"[ipv4-addr:value = ''192.0.2.10'']","pattern_type":"stix","valid_from":"2026-12-25T09:58:38.701Z","valid_until":"2026-12-25T14:58:41.102Z","confidence":85,"labels":["protected"],"object_marking_refs":["marking-definition--f88d31f6-486f-44da-b317-01333bde0b82"]}');
CREATE TABLE refused (
    sink   TEXT NOT NULL REFERENCES sinks ON DELETE CASCADE,
    seq    INTEGER NOT NULL,
    reason TEXT NOT NULL,
    time   INTEGER NOT NULL,
    retry  INTEGER NOT NULL,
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
INSERT INTO "reports" VALUES('victim:0000000000000001','victim',1798189118701201,'0000000000000001','inventedlock
2026-12-25T08:58:38.701201Z
example company 1',1,NULL,1798210719775000,11,'{"sources":["victims"],"record":{"victim":{"id":"0000000000000001","name":"Example Company 1","group":"inventedlock","discovered":"2026-12-25T08:58:38.701201Z","country":"DE","sector":"Manufacturing","status":"listed","extra":{"first_party":false}}}}');
INSERT INTO "reports" VALUES('CVE-2099-10001','vulnerability',1798138718701194,NULL,NULL,0,NULL,1798210719792000,12,'{"sources":["cves"],"record":{"vulnerability":{"cve_id":"CVE-2099-10001","description":"An invented flaw in an invented product.","cvss_v3_score":9.8,"cvss_v3_severity":"critical","epss_score":0.01,"in_kev":false,"has_exploit":false,"affected_vendors":["examplesoft"],"published_date":"2026-12-24T18:58:38.701194Z","last_modified":"2026-12-24T18:58:38.701194Z"}}}');
INSERT INTO "reports" VALUES('CVE-2099-10002','vulnerability',1798066718701199,NULL,NULL,0,NULL,1798210719792000,13,'{"sources":["cves"],"record":{"vulnerability":{"cve_id":"CVE-2099-10002","description":"An invented flaw in an invented product.","cvss_v3_score":5.3,"cvss_v3_severity":"medium","epss_score":0.01,"in_kev":false,"has_exploit":false,"affected_vendors":["examplesoft"],"published_date":"2026-12-23T22:58:38.701199Z","last_modified":"2026-12-23T22:58:38.701199Z"}}}');
CREATE TABLE requests (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    request TEXT NOT NULL,              -- JSON Request
    answer  TEXT                        -- JSON Answer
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
INSERT INTO "sinks" VALUES('events','file',15,'{"current":[{"min_confidence":"high","kev":true}],"earlier":[]}','{"inode":10011041,"offset":3631,"day":"2026-12-25T00:00:00Z"}','{"last_success":"2026-12-25T14:58:41.111342Z","error":null,"failing_since":null,"paused":false,"delivered":9}',1798210719748351,NULL);
INSERT INTO "sinks" VALUES('late','file',0,'{"current":[],"earlier":[]}',NULL,'{"last_success":null,"error":"cannot write late/events.jsonl: File exists (os error 17)","failing_since":"2026-12-25T14:58:39.805961Z","paused":false,"delivered":0}',1798210719748351,NULL);
INSERT INTO "sinks" VALUES('list','blocklist',NULL,'{"current":[],"earlier":[]}','{"generation":1798210721,"time":"2026-12-25T14:58:41.110664Z","counts":{"entries":6,"protected":{"Google Public DNS":1,"allowed by hand: our own":1},"skipped":0,"cut":0},"digest":"5de7836b1f5961de4a0e8a1944ea9c8162f5e92aad89f4045287725dfb4bb760","applied_in":null,"seen":{"settings":"011286d5fd8a59b9","revision":8,"files":[["out/list.txt",{"inode":10011043,"length":104,"modified":"2026-12-25T14:58:41.105852Z"}]]}}','{"last_success":"2026-12-25T14:58:41.112409Z","error":null,"failing_since":null,"paused":false,"delivered":0}',1798210719748351,NULL);
INSERT INTO "sinks" VALUES('taxii:all','taxii',15,'{"current":[],"earlier":[]}',NULL,'{"last_success":"2026-12-25T14:58:41.113034Z","error":null,"failing_since":null,"paused":false,"delivered":15}',1798210719748351,NULL);
INSERT INTO "sinks" VALUES('tip','stix',15,'{"current":[],"earlier":[]}','{"swept":true,"pruned":"2026-12-25T00:00:00Z"}','{"last_success":"2026-12-25T14:58:41.113987Z","error":null,"failing_since":null,"paused":false,"delivered":15}',1798210719748351,NULL);
CREATE TABLE sources (
    name   TEXT PRIMARY KEY,
    type   TEXT NOT NULL,
    cursor TEXT,                        -- JSON, by source type
    hold   TEXT,                        -- JSON Hold
    status TEXT NOT NULL                -- JSON SourceStatus
);
INSERT INTO "sources" VALUES('cves','vulnerabilities','{"query":{"severity":[],"kev_only":false,"has_exploit":false,"vendor":null,"product":null},"start":"2026-12-18T14:58:39.784406Z","first_poll":"2026-12-25T14:58:39.784406Z","frontier":"2026-12-25T14:58:42.652004Z","backlog":[],"sweeps":{"kev":{"walk":null,"began":"2026-12-25T14:58:42.652004Z","last_began":"2026-12-25T14:58:39.784406Z","total":0,"pages":1,"rest":0},"exploited":{"walk":null,"began":"2026-12-25T14:58:42.652004Z","last_began":"2026-12-25T14:58:42.652004Z","total":0,"pages":1,"rest":0},"ingested":{"walk":null,"began":"2026-12-25T14:58:42.652004Z","last_began":"2026-12-25T14:58:42.652004Z","total":2,"pages":1,"rest":0},"recent":{"walk":null,"began":"2026-12-25T14:58:42.652004Z","last_began":"2026-12-25T14:58:42.652004Z","total":2,"pages":1,"rest":0},"archive":{"walk":null,"began":"2026-12-25T14:58:42.652004Z","last_began":null,"total":null,"pages":0,"rest":0}},"audited":"2026-12-25T14:58:39.784406Z","census":[]}',NULL,'{"last_attempt":"2026-12-25T14:58:42.681501Z","settings":"882c305a527a2fae","last_success":"2026-12-25T14:58:42.681501Z","newest_record":"2026-12-24T18:58:38.701194Z","failures":0,"error":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"backlog":[]}');
INSERT INTO "sources" VALUES('iocs','iocs','{"time":"2026-12-25T14:58:42.63702Z","scope":{"types":[],"min_confidence":null,"window_hours":720,"selector":""},"validators":{"etag":"\"b7dced822d649bec\"","last_modified":null},"digest":"5143b815fa21aae9390b88bae0363bb7","size":2141,"rows_digest":"ebcd6f56c9410a9a2c881dc271229303/720","window_hours":720,"settled":true}',NULL,'{"last_attempt":"2026-12-25T14:58:42.638784Z","settings":"755f72102c6c9496","last_success":"2026-12-25T14:58:42.638784Z","newest_record":"2026-12-25T12:58:38.701182Z","failures":0,"error":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"backlog":[]}');
INSERT INTO "sources" VALUES('own','list','{"time":"2026-12-25T14:58:42.68396Z","scope":{"types":[],"min_confidence":null,"window_hours":null,"selector":"194979524ea95caa84456fc6d5e8b5e3524ae62481742b7ac752b7de33e5eb62"},"validators":{"etag":null,"last_modified":null},"digest":"5fdcf2bae34de581c0fdfc70fba7c6a","size":10,"rows_digest":null,"window_hours":null,"settled":false}','{"since":"2026-12-25T14:58:42.68396Z","removals":1,"additions":0,"baseline":1,"version":"2026-12-25T14:58:42.684Z"}','{"last_attempt":"2026-12-25T14:58:42.686922Z","settings":"6e59e056134237e9","last_success":"2026-12-25T14:58:42.686922Z","newest_record":null,"failures":0,"error":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"backlog":[]}');
INSERT INTO "sources" VALUES('victims','victims','{"query":{"group":null,"sector":null,"country":null},"start":"2026-12-18T14:58:39.77161Z","first_poll":"2026-12-25T14:58:39.77161Z","last_poll":"2026-12-25T14:58:42.64137Z","longest_reply":1,"doubt":null,"audited":"2026-12-25T14:58:39.77161Z","settled":"2026-12-25T14:58:39.77161Z","given_up":{},"to_reread":[],"reread_began":"2026-12-25T14:58:39.77161Z","changes_asked":"2026-12-25T14:58:39.77161Z"}',NULL,'{"last_attempt":"2026-12-25T14:58:42.64946Z","settings":"58d7a1a345fd9ee5","last_success":"2026-12-25T14:58:42.64946Z","newest_record":"2026-12-25T08:58:38.701201Z","failures":0,"error":null,"retry_at":null,"parked":false,"waiting_until":null,"rejected":0,"backlog":[]}');
CREATE INDEX reports_by_date ON reports (kind, date);
CREATE INDEX reports_by_upstream_id ON reports (upstream_id) WHERE upstream_id IS NOT NULL;
CREATE INDEX reports_by_natural_id ON reports (natural_id) WHERE natural_id IS NOT NULL;
CREATE INDEX reports_wanting_detail ON reports (kind, wants_detail, date) WHERE wants_detail > 0;
CREATE INDEX ledger_by_time ON ledger (time);
CREATE INDEX objects_that_age ON objects (added) WHERE NOT lasting;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('ledger',15);
INSERT INTO "sqlite_sequence" VALUES('journal',15);
COMMIT;
PRAGMA application_id = 1768907635;
PRAGMA user_version = 2;
