"""Polls of a large feed, beside the shell script that people use instead, and the daemon between polls."""

import collections
import datetime
import json
import os
import random
import shutil
import statistics
import subprocess
import time

from rig import BINARY, explain, figure, free_port, iocsync, measure, row, running

ROUNDS = int(os.environ.get("ROUNDS", 3))
ROWS = int(os.environ.get("ROWS", 1_000_000))

# Each target is how many times less CPU the case should take than the baseline.
TARGETS = {
    "First sync": 2,
    "The same bytes again": 25,
    "The same rows, reshuffled": 6,
    "1% changed": 8,
    "One row changes in a small source": 40,
    "29 one-row sources are added": 20,
    "`allow` of one address": 8,
    "Only `last_seen` moves": 3,
    "A second source with the same rows": 2,
    "First sync with a bare `[server]`": 2,
}

BASELINE = """set -e; export LC_ALL=C; touch old
curl -sf "$0" | jq -r '.iocs[] | [.type, .value, .confidence] | @tsv' | sort -u >new
comm -13 old new >added; comm -23 old new >removed
grep ^ipv4 new | cut -f2 | iprange >addresses; grep ^domain new | cut -f2 >domains; mv new old"""

DUCKDB = [os.environ.get("IOCSYNC_TOOLS", "/var/tmp/iocsync-tools") + "/python-dev/bin/python", BINARY.parents[2] / "benches/duckdb_sync.py"]

EVENTS = 'sinks.events = { type = "file", path = "events.jsonl" }\n'

TWO_LISTS = """
sinks.addresses = { type = "blocklist", path = "addresses.txt", filter.types = ["ipv4", "ipv6"] }
sinks.domains = { type = "blocklist", path = "domains.txt", filter.types = ["domain"] }
"""

FIVE_LISTS = TWO_LISTS + """
sinks.urls = { type = "blocklist", path = "urls.txt", filter.types = ["url"] }
sinks.hashes = { type = "blocklist", path = "hashes.txt", filter.types = ["sha256"] }
sinks.zone = { type = "blocklist", path = "zone.rpz", format = "rpz", filter.types = ["domain"] }
"""


def large_feed():
    """Returns the rows, of which 2% are duplicates, and the generator that made them."""
    chance = random.Random(ROWS)
    rows = [row(chance) for _ in range(ROWS * 98 // 100)]
    rows += chance.choices(rows, k=ROWS - len(rows))
    chance.shuffle(rows)
    return rows, chance


def count_events(site):
    with open(site / "events.jsonl", "rb") as events:
        return sum(1 for _ in events)


def lines(file):
    return set(file.read_text().splitlines())


def one_source(feed, rows, chance, results):
    """The cases with events and two lists. The server sends no validators, so every poll downloads the feed."""
    site = feed.site("one-source", EVENTS + TWO_LISTS)

    def run_baseline(case):
        results.duckdb[case].append(measure(site, *DUCKDB, f"{feed.url}/iocs/feed"))
        assert (site / "domains.txt").read_bytes() == (site / "duck-domains").read_bytes()
        results.baseline.append(measure(site, "sh", "-c", BASELINE, f"{feed.url}/iocs/feed"))
        assert (site / "domains.txt").read_bytes() == (site / "domains").read_bytes()

    feed.publish(rows)
    results.add("First sync", iocsync(site, "once"))
    results.store_bytes.append((site / "state/iocsync.db").stat().st_size)
    run_baseline("First sync")
    first_events = count_events(site)

    results.add("The same bytes again", iocsync(site, "once"))
    feed.publish(chance.sample(rows, len(rows)))
    results.add("The same rows, reshuffled", iocsync(site, "once"))
    assert count_events(site) == first_events

    changed = [row(chance) for _ in range(ROWS // 100)] + rows[ROWS // 100 :]
    chance.shuffle(changed)
    feed.publish(changed)
    results.add("1% changed", iocsync(site, "once"))
    run_baseline("1% changed")
    assert count_events(site) > first_events + ROWS // 100

    value = json.loads(changed[0])["value"]
    results.commands["status"].append(iocsync(site, "status").wall)
    results.commands["explain"].append(iocsync(site, "explain", value).wall)
    shutil.rmtree(site)


def with_server(feed, rows, results):
    site = feed.site("with-server", EVENTS + TWO_LISTS + '[server]\nlisten = "127.0.0.1:8080"\n')
    feed.publish(rows)
    results.add("First sync with a bare `[server]`", iocsync(site, "once"))
    shutil.rmtree(site)


def seen(rows, hours_ago):
    when = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(hours=hours_ago)
    ending = f', "last_seen": "{when:%Y-%m-%dT%H:%M:%SZ}"}}'
    return [text[:-1] + ending for text in rows]


def many_sources(feed, rows, results):
    """The cases with five lists. The server sends validators, so an unchanged feed is not downloaded again."""
    config = FIVE_LISTS + 'sources.small = { type = "list", path = "small.txt", confidence = "high" }\n'
    site = feed.site("many-sources", config, feed.validating_url)
    (site / "small.txt").write_text("first.example\n198.20.0.1\n")
    feed.publish(seen(rows, hours_ago=2))
    iocsync(site, "once")

    (site / "small.txt").write_text("first.example\n198.20.0.3\n")
    results.add("One row changes in a small source", iocsync(site, "once"))
    assert lines(site / "addresses.txt") & {"198.20.0.1", "198.20.0.3"} == {"198.20.0.3"}

    added = {f"198.20.{number}.1" for number in range(1, 30)}
    for number, value in enumerate(sorted(added)):
        (site / f"small-{number}.txt").write_text(f"{value}\n")
        config += f'sources.small-{number} = {{ type = "list", path = "small-{number}.txt", confidence = "high" }}\n'
    feed.site("many-sources", config, feed.validating_url)
    results.add("29 one-row sources are added", iocsync(site, "once"))
    assert added <= lines(site / "addresses.txt")

    results.add("`allow` of one address", iocsync(site, "allow", "198.20.0.3"))
    assert "198.20.0.3" not in lines(site / "addresses.txt")

    feed.publish(seen(rows, hours_ago=1))
    results.add("Only `last_seen` moves", iocsync(site, "once"))
    value = json.loads(rows[0])["value"]

    config += f'sources.second = {{ type = "list", url = "{feed.validating_url}/iocs/feed" }}\n'
    feed.site("many-sources", config, feed.validating_url)
    results.add("A second source with the same rows", iocsync(site, "once"))
    assert explain(site, value)["records"][0]["sources"] == ["iocs", "second"]
    shutil.rmtree(site)


class Results:
    def __init__(self):
        self.cases = collections.defaultdict(list)
        self.commands = collections.defaultdict(list)
        self.baseline = []
        self.duckdb = collections.defaultdict(list)
        self.store_bytes = []

    def add(self, case, usage):
        self.cases[case].append(usage)

    def print(self):
        baseline = statistics.median(usage.cpu for usage in self.baseline)
        baseline_peak = max(usage.megabytes for usage in self.baseline)
        print(f"\n{ROWS:,} rows. The baseline takes {baseline:.2f} s of CPU, and {baseline_peak:.0f} MB.")
        print(f"{'Case':36}{'CPU s':>7}{'in the kernel':>15}{'times less':>12}{'target':>8}{'peak MB':>9}")
        for case, target in TARGETS.items():
            usages = self.cases[case]
            cpu = statistics.median(usage.cpu for usage in usages)
            kernel = statistics.median(usage.kernel for usage in usages)
            peak = max(usage.megabytes for usage in usages)
            verdict = "" if baseline / cpu >= target else "  missed"
            print(f"{case:36}{cpu:7.2f}{kernel:15.2f}{baseline / cpu:12.1f}{target:8}{peak:9.0f}{verdict}")
        for case, usages in self.duckdb.items():
            theirs, ours = (statistics.median(usage.cpu for usage in each) for each in [usages, self.cases[case]])
            print(f"{case} in DuckDB: {theirs:.2f} s of CPU and {max(usage.megabytes for usage in usages):.0f} MB; {theirs / ours:.1f} times as much")
        print(f"The store after the first sync: {max(self.store_bytes) / 1e6:.0f} MB")
        for command, seconds in self.commands.items():
            print(f"{command}: {statistics.median(seconds) * 1000:.0f} ms")


def syncs(feed):
    rows, chance = large_feed()
    results = Results()
    for _ in range(ROUNDS):
        one_source(feed, rows, chance, results)
        many_sources(feed, rows, results)
        with_server(feed, rows, results)
    results.print()


def names(feed):
    """A first sync of plain names into one list, beside `sort -u`."""
    chance, site = random.Random(6), feed.folder / "names"
    site.mkdir()
    (site / "names.txt").write_text("".join(f"{chance.choice(['', 'www.', 'a.'])}{chance.getrandbits(48):x}.example\n" for _ in range(ROWS)))
    source = 'sources.names = { type = "list", path = "names.txt", confidence = "high" }'
    (site / "iocsync.toml").write_text(f'state_dir = "state"\n{source}\nsinks.list = {{ type = "blocklist", path = "list.txt" }}')
    ours, sort = [], []
    for _ in range(ROUNDS):
        shutil.rmtree(site / "state", ignore_errors=True)
        (site / "list.txt").unlink(missing_ok=True)
        ours.append(iocsync(site, "once").cpu)
        sort.append(measure(site, "env", "LC_ALL=C", "sort", "-uo", "sorted.txt", "names.txt").cpu)
    assert (site / "list.txt").read_bytes() == (site / "sorted.txt").read_bytes()
    ours, sort = statistics.median(ours), statistics.median(sort)
    print(f"\n{ROWS:,} plain names: {ours:.2f} s of CPU, and {sort:.2f} s for `sort -u`; {ours / sort:.1f} times as much, where the target is 7")


def idle(feed):
    chance = random.Random(2)
    feed.publish([row(chance) for _ in range(2000)])
    with feed.daemon("idle", EVENTS + TWO_LISTS) as (site, daemon, _):
        time.sleep(20)
        assert (site / "domains.txt").exists()
        changes = lambda: {file: file.stat().st_mtime_ns for file in site.rglob("*")}
        before, written = changes(), figure(daemon, "io", "write_bytes")
        time.sleep(60)
        assert changes() == before, "a file was written"
        resident, own = resident_megabytes(daemon)
        written = figure(daemon, "io", "write_bytes") - written
        print(f"\nidle with 2,000 indicators: {resident:.1f} MB resident, {own:.1f} MB of it heap and stacks; no file written in 60 s, and {written} bytes charged to it by the kernel")


def idle_with_defaults(feed):
    """Measures an idle daemon with the config that `init` writes, after its first sync against the simulator."""
    site = feed.folder / "defaults"
    site.mkdir()
    port = free_port()
    iocsync(site, "init", "--base-url", f"http://127.0.0.1:{port}/api/public/v1")
    (site / "api.key").write_text("tc_live_simulated0123456789")
    with running([BINARY, "demo", "--serve", f"127.0.0.1:{port}"], port):
        with subprocess.Popen([BINARY, "-c", "iocsync.toml", "run"], cwd=site, stderr=subprocess.DEVNULL) as daemon:
            time.sleep(30)
            resident, own = resident_megabytes(daemon)
            daemon.terminate()
    assert (site / "out/addresses.txt").read_text(), "the daemon did not sync"
    print(f"\nidle with the default config: {resident:.1f} MB resident, {own:.1f} MB of it heap and stacks")
    assert resident <= 30 and own <= 8, "the limits are 30 MB, and 8 MB of heap"


def resident_megabytes(process):
    """Returns all of the process's resident memory, and the part that is heap and stacks."""
    return [figure(process, "status", name) * 1024 / 1e6 for name in ["VmRSS", "RssAnon"]]
