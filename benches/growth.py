"""Checks that ten times the work costs at most about ten times as much."""

import json
import pathlib
import shutil
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from install import TOKEN, request
from rig import BINARY, Feed, free_port, iocsync, running

LIST = 'sinks.list = { type = "blocklist", path = "list.txt" }\n'
EVENTS = 'sinks.events = { type = "file", path = "events.jsonl" }\n'
ROWS_OF_A_SOURCE = 10_000


def new_site(feed: Feed, config: str) -> pathlib.Path:
    site = pathlib.Path(feed.folder / "growth")
    shutil.rmtree(site, ignore_errors=True)
    site.mkdir()
    (site / "iocsync.toml").write_text(f'state_dir = "state"\n{config}')
    return site


def overlapping_sources(feed: Feed, count: int, sinks: str) -> pathlib.Path:
    """Half of each source's rows are in every other."""
    source = 'sources.s{0} = {{ type = "list", path = "s{0}.txt", confidence = "high" }}\n'
    site = new_site(feed, sinks + "".join(source.format(number) for number in range(count)))
    for number in range(count):
        owners = ["all", f"s{number}"]
        names = (f"name-{row}.{owner}.example\n" for row in range(ROWS_OF_A_SOURCE // 2) for owner in owners)
        (site / f"s{number}.txt").write_text("".join(names))
    return site


def first_sync(feed: Feed, count: int) -> float:
    return float(iocsync(overlapping_sources(feed, count, LIST + EVENTS), "once").cpu)


def one_new_row_each(feed: Feed, count: int) -> float:
    site = overlapping_sources(feed, count, LIST.replace(" }", ", filter.min_sources = 2 }"))
    iocsync(site, "once")
    for number in range(count):
        with open(site / f"s{number}.txt", "a") as source:
            source.write(f"new-{number}.name-0.all.example\n")
    seconds = float(iocsync(site, "once").cpu)
    assert "new-0.name-0.all.example" in (site / "list.txt").read_text()
    return seconds


def allow_through_api(feed: Feed, count: int) -> float:
    """The addresses lie in one listed range, and 16 requests are under way at a time."""
    port = free_port()
    config = 'sources.ranges = { type = "list", path = "ranges.txt", confidence = "high" }\n'
    config += f'server = {{ listen = "127.0.0.1:{port}", clients.soar = {{ tokens = ["{TOKEN}"], role = "operator" }} }}\n'
    site = new_site(feed, LIST + config)
    (site / "ranges.txt").write_text("45.10.0.0/16\n")
    iocsync(site, "once")

    def allow(number: int) -> bool:
        body = {"target": f"45.10.{number // 100}.{number % 100 * 2}", "reason": "a benchmark"}
        return bool(json.loads(request(f"http://127.0.0.1:{port}", "/api/v1/actions/allow", body))["succeeded"])

    with running([BINARY, "-c", site / "iocsync.toml", "run"], port), ThreadPoolExecutor(16) as pool:
        began = time.monotonic()
        assert all(pool.map(allow, range(count)))
        return time.monotonic() - began


def score_with_allowances(feed: Feed, count: int) -> float:
    allow_through_api(feed, count)
    return float(iocsync(feed.folder / "growth", "feeds").cpu)


def misp_tags(feed: Feed, count: int) -> float:
    """There are 20 events of 1,000 attributes, and each event has `count` tags."""
    folder = feed.folder / f"www/misp-{count}"
    folder.mkdir()
    events = [str(uuid.UUID(int=number, version=4)) for number in range(20)]
    for event in events:
        attributes = [{"type": "domain", "value": f"name-{row}.{event[-4:]}.example", "to_ids": True} for row in range(1000)]
        tags = [{"name": f'galaxy:subject="{event[-4:]} {tag}"'} for tag in range(count)]
        (folder / f"{event}.json").write_text(json.dumps({"Event": {"info": "An event", "Tag": tags, "Attribute": attributes}}))
    (folder / "manifest.json").write_text(json.dumps({event: {"timestamp": int(time.time())} for event in events}))
    site = new_site(feed, LIST + f'sources.misp = {{ type = "misp", url = "{feed.url}/{folder.name}", confidence = "high" }}')
    seconds = float(iocsync(site, "once").cpu)
    assert len((site / "list.txt").read_text().split()) == 20_000
    print(f"  With {count} tags on each MISP event, the store has {(site / 'state/iocsync.db').stat().st_size / 1e6:.1f} MB.")
    return seconds


CASES: list[tuple[str, Callable[[Feed, int], float], int]] = [
    ("A first sync of this many overlapping sources", first_sync, 5),
    ("One new row in each, with `min_sources`", one_new_row_each, 5),
    ("This many allowances by the API, on the clock", allow_through_api, 100),
    ("`feeds` with this many allowances in a range", score_with_allowances, 100),
    ("A MISP feed with this many tags on each event", misp_tags, 50),
]


def growth(feed: Feed) -> None:
    print("\nSeconds for a size and for ten times that size:")
    for title, case, size in CASES:
        small, large = case(feed, size), case(feed, size * 10)
        print(f"  {title:48}{size:5}: {small:6.2f}{size * 10:6}: {large:6.2f}{large / small:6.1f} times")
