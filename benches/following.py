"""Follows a large TAXII collection, which a small server in this process makes up."""

import datetime
import hashlib
import http.server
import json
import threading
import urllib.parse
import uuid

from rig import iocsync

OBJECTS = 500_000
CHANGES = 500
START = datetime.datetime(2026, 1, 1, tzinfo=datetime.timezone.utc)


def indicator(position):
    """The object at this position in the order of adding. Those beyond OBJECTS revoke earlier ones."""
    is_revocation = position >= OBJECTS
    number = (position - OBJECTS) * 997 if is_revocation else position
    digest = hashlib.md5(str(number).encode()).digest()
    return {
        "type": "indicator",
        "spec_version": "2.1",
        "id": f"indicator--{uuid.UUID(bytes=digest, version=4)}",
        "created": "2026-01-01T00:00:00.000Z",
        "modified": "2026-02-01T00:00:00.000Z" if is_revocation else "2026-01-01T00:00:00.000Z",
        "name": f"Seen in report {number}",
        "pattern": f"[domain-name:value = '{digest.hex()[:12]}.example']",
        "pattern_type": "stix",
        "valid_from": "2026-01-01T00:00:00Z",
        "revoked": is_revocation,
    }


class Collection(http.server.BaseHTTPRequestHandler):
    size = OBJECTS

    def do_GET(self):
        query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query))
        # One object was added each second.
        first = 0
        if "added_after" in query:
            first = int((datetime.datetime.fromisoformat(query["added_after"]) - START).total_seconds()) + 1
        end = min(first + int(query["limit"]), self.size)
        body = json.dumps({"more": end < self.size, "objects": [indicator(position) for position in range(first, end)]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("X-TAXII-Date-Added-Last", (START + datetime.timedelta(seconds=end - 1)).isoformat())
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def taxii(feed):
    with http.server.HTTPServer(("127.0.0.1", 0), Collection) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = feed.folder / "taxii"
        site.mkdir()
        url = f"http://127.0.0.1:{server.server_port}/api/collections/all/"
        (site / "iocsync.toml").write_text(
            f'state_dir = "state"\nsources.isac = {{ type = "taxii", url = "{url}" }}\n'
            'sinks.events = { type = "file", path = "events.jsonl" }\n'
        )
        print(f"\na TAXII collection of {OBJECTS:,} objects, with events:")
        for case, size in [("first sync", OBJECTS), ("no change", OBJECTS), (f"{CHANGES} revoked", OBJECTS + CHANGES)]:
            Collection.size = size
            usage = iocsync(site, "once")
            with open(site / "events.jsonl") as events:
                assert sum(1 for _ in events) == size
            print(f"  {case}: {usage.cpu:.2f} s of CPU, {usage.megabytes:.0f} MB at most")
        print(f"  the store has {(site / 'state/iocsync.db').stat().st_size / 1e6:.0f} MB")
        server.shutdown()
