"""Polls of a large feed, beside the shell script that people use instead, and the daemon between polls."""

import collections
import contextlib
import json
import random
import shutil
import sqlite3
import statistics
import time

from rig import Usage, figure, iocsync, measure, row

ROUNDS = 3

BASELINE = """set -e; export LC_ALL=C; touch old
curl -sf "$0" | jq -r '.iocs[] | [.type, .value, .confidence] | @tsv' | sort -u >new
comm -13 old new >added; comm -23 old new >removed
grep ^ipv4 new | cut -f2 | iprange >addresses; grep ^domain new | cut -f2 >domains; mv new old"""

SINKS = """
sinks.events = { type = "file", path = "events.jsonl" }
sinks.addresses = { type = "blocklist", path = "addresses.txt", filter.types = ["ipv4", "ipv6"] }
sinks.domains = { type = "blocklist", path = "domains.txt", filter.types = ["domain"] }
"""


def last_writes(site):
    """When a record was last written, and how many events there have been."""
    with contextlib.closing(sqlite3.connect(site / "state/iocsync.db")) as store:
        return store.execute("SELECT max(version), (SELECT max(seq) FROM journal) FROM indicators").fetchone()


def polls(feed, site, count):
    """Yields each case with what it cost iocsync and the baseline."""
    chance = random.Random(count)
    rows = [row(chance) for _ in range(count * 98 // 100)]
    rows += chance.choices(rows, k=count - len(rows))
    written = None
    for case in ["first sync", "identical bytes", "reshuffled", "1% changed"]:
        if case == "1% changed":
            rows[: count // 100] = [row(chance) for _ in range(count // 100)]
        if case != "identical bytes":
            chance.shuffle(rows)
            feed.publish(rows)
        ours, before, written = iocsync(site, "once"), written, last_writes(site)
        assert (written != before) == (case in ["first sync", "1% changed"])
        yield case, ours, measure(site, "sh", "-c", BASELINE, f"{feed.url}/iocs/feed")
    assert sum(1 for _ in open(site / "events.jsonl")) == written[1]
    assert (site / "domains.txt").read_bytes() == (site / "domains").read_bytes()


def syncs(feed):
    for count in [100_000, 1_000_000]:
        costs = collections.defaultdict(list)
        for _ in range(ROUNDS):
            shutil.rmtree(feed.site("syncs", ""))
            site = feed.site("syncs", SINKS)
            for case, *usages in polls(feed, site, count):
                costs[case].append(usages)
        print(f"\n{count:<9,} rows    CPU s  in the kernel  baseline  times less  peak MB  baseline")
        for case, rounds in costs.items():
            ours, theirs = (Usage(*map(statistics.median, zip(*side))) for side in zip(*rounds))
            peak = max(usage.megabytes for usage, _ in rounds)
            print(f"  {case:16}{ours.cpu:6.3f}{ours.kernel:14.2f}{theirs.cpu:10.2f}{theirs.cpu / ours.cpu:12.1f}{peak:9.0f}{theirs.megabytes:10.0f}")
        value = json.loads(open(site / "events.jsonl").readline())["record"]["value"]
        for command in [["status"], ["explain", value]]:
            print(f"  {command[0]}: {statistics.median(iocsync(site, *command).wall for _ in range(5)) * 1000:.0f} ms")
        print(f"  store: {(site / 'state/iocsync.db').stat().st_size / 1e6:.0f} MB, events: {(site / 'events.jsonl').stat().st_size / 1e6:.0f} MB")
    shutil.rmtree(site)


def idle(feed):
    chance = random.Random(2)
    feed.publish([row(chance) for _ in range(2000)])
    with feed.daemon("idle", SINKS) as (site, daemon, _):
        time.sleep(20)
        assert (site / "domains.txt").exists()
        changes = lambda: {file: file.stat().st_mtime_ns for file in site.rglob("*")}
        before, written = changes(), figure(daemon, "io", "write_bytes")
        time.sleep(60)
        assert changes() == before, "a file was written"
        resident, own = (figure(daemon, "status", name) * 1024 / 1e6 for name in ["VmRSS", "RssAnon"])
        written = figure(daemon, "io", "write_bytes") - written
        print(f"\nidle with 2,000 indicators: {resident:.1f} MB resident, {own:.1f} MB of it heap and stacks; no file written in 60 s, and {written} bytes charged to it by the kernel")
