"""The second baseline: one poll in DuckDB, with an anti-join against a stored table, and the same events and lists.

Run it in the site's folder, with the feed's URL as its argument. It normalises nothing and protects nothing.
"""

import shutil
import subprocess
import sys

import duckdb

SYNC = """
CREATE TABLE IF NOT EXISTS known (type TEXT, value TEXT, confidence TEXT, reason TEXT);
CREATE TEMP TABLE feed AS
    SELECT DISTINCT ON (type, value) * FROM (
        SELECT unnest(iocs, recursive := true) FROM read_json('feed.json', maximum_object_size = 1_000_000_000,
            columns = {iocs: 'STRUCT(type TEXT, value TEXT, confidence TEXT, reason TEXT)[]'}));
CREATE TEMP TABLE changes AS
    SELECT 'added' AS action, * FROM feed ANTI JOIN known USING (type, value)
    UNION ALL SELECT 'removed', * FROM known ANTI JOIN feed USING (type, value);
COPY (SELECT uuid() AS id, now() AS time, action, 'indicator' AS kind, type || ':' || value AS key, ['iocs'] AS sources,
             {type: type, value: value, confidence: confidence, active: action = 'added', reason: reason} AS record
      FROM changes) TO 'new.jsonl' (FORMAT json);
DELETE FROM known WHERE (type, value) IN (SELECT (type, value) FROM changes WHERE action = 'removed');
INSERT INTO known SELECT * EXCLUDE action FROM changes WHERE action = 'added';
COPY (SELECT value FROM known WHERE type = 'ipv4' ORDER BY value) TO 'duck-addresses' (HEADER false);
COPY (SELECT value FROM known WHERE type = 'domain' ORDER BY value) TO 'duck-domains' (HEADER false);
"""

subprocess.run(["curl", "-sfo", "feed.json", sys.argv[1]], check=True)
with duckdb.connect("duck.db") as database:
    database.execute(SYNC)
with open("new.jsonl", "rb") as new, open("duck-events.jsonl", "ab") as events:
    shutil.copyfileobj(new, events)
