"""An install as people run it: 30 overlapping feeds of 100 to 300,000 rows, a firewall's list, a zone, a SIEM and a log."""

import json
import pathlib
import random
import statistics
import time
import urllib.request
from collections.abc import Callable
from functools import partial

from rig import BINARY, Feed, address, free_port, iocsync, running

PUBLISHERS = ["northern-cert", "honeynet", "sector-isac", "sandbox", "mail-gateway", "community"]
SUBJECTS = ["scanner-addresses", "phishing-names", "botnet-addresses", "malware-names", "payload-urls"]
SINKS = """
sinks.edge-firewall = { type = "blocklist", format = "nftables", path = "edge.nft", max_entries = 1_000_000 }
sinks.resolver-zone = { type = "blocklist", format = "rpz", path = "zone.rpz", max_entries = 1_000_000 }
sinks.proxy-urls = { type = "blocklist", path = "urls.txt", filter.types = ["url"], max_entries = 1_000_000 }
sinks.siem = { type = "file", path = "events.jsonl" }
logs.resolver = { path = "dns.log", site = "lyon" }
"""
TOKEN = "benchmark"


def value(subject: str, number: int) -> str:
    """Feeds on one subject draw from one range of numbers, so they overlap."""
    chance = random.Random(f"{subject[-5:]}{number}")
    if subject.endswith("addresses"):
        return str(address(chance))
    name = f"{chance.choice(['login', 'cdn', 'secure', 'mail'])}-{chance.getrandbits(36):x}.example"
    return f"https://{name}/{chance.getrandbits(24):x}" if subject.endswith("urls") else name


def make(site: pathlib.Path, port: int, largest: int = 300_000) -> list[str]:
    """Writes the feeds and the config, and returns the listed values."""
    chance = random.Random(30)
    site.mkdir(exist_ok=True)
    config = f'state_dir = "state"\n{SINKS}'
    listed: list[str] = []
    for index in range(30):
        subject = SUBJECTS[index % len(SUBJECTS)]
        name = f"{PUBLISHERS[index // len(SUBJECTS)]}-{subject}"
        size = round(100 * (largest / 100) ** (index / 29))
        values = [value(subject, number) for number in chance.sample(range(size * 2), size)]
        (site / f"{name}.txt").write_text("\n".join(values) + "\n")
        config += f'sources.{name} = {{ type = "list", path = "{name}.txt", confidence = "high", tags = ["{subject}"] }}\n'
        listed += values
    client = f'{{ tokens = ["{TOKEN}"], passwords = ["{TOKEN}"], role = "operator" }}'
    config += f'server = {{ listen = "127.0.0.1:{port}", clients.security = {client} }}\n'
    (site / "iocsync.toml").write_text(config)
    (site / "dns.log").write_text("")
    return listed


def log_contacts(site: pathlib.Path, listed: list[str], count: int) -> None:
    chance = random.Random(31)
    names = [name for name in listed if name.endswith(".example")]
    with open(site / "dns.log", "a") as log:
        for number in range(count):
            stamp = time.strftime("%b %e %H:%M:%S", time.localtime(time.time() - (count - number) * 10))
            client = f"10.0.{chance.randrange(8)}.{chance.randrange(1, 250)}"
            log.write(f"{stamp} dnsmasq[1]: query[A] {chance.choice(names)} from {client}\n")


def request(origin: str, path: str, body: object = None) -> bytes:
    headers = {"authorization": f"Bearer {TOKEN}", "content-type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(origin + path, data, headers)) as response:
        return bytes(response.read())


def milliseconds(work: Callable[[], object]) -> str:
    """Returns the time of the first run and the median of five."""
    times = []
    for _ in range(5):
        began = time.monotonic()
        work()
        times.append((time.monotonic() - began) * 1000)
    return f"{times[0]:7.0f}{statistics.median(times):7.0f}"


def time_routes(origin: str, listed: list[str]) -> None:
    name = next(name for name in listed if name.endswith(".example"))
    source = f"{PUBLISHERS[-1]}-{SUBJECTS[0]}"
    request(origin, "/api/v1/feeds")
    pages = ["/", f"/?q={listed[0]}", f"/?q={name}", "/?q=emotet", "/feeds", f"/feeds/{source}", "/outputs", "/machines"]
    pages += ["/machines/lyon/10.0.0.1", "/sightings", "/sightings?filter=nothing", "/matches", "/report", "/audit"]
    pages += [f"/actions/rollback?target={source}", "/metrics", "/lists/edge-firewall"]
    for path in pages:
        print(f"  {path:56}{milliseconds(partial(request, origin, path))}")
    values = random.Random(32).choices(listed, k=5000) + [value(SUBJECTS[number % 5], -number) for number in range(5000)]
    look_up = partial(request, origin, "/api/v1/lookup", {"values": values})
    assert all(answer["listed"] for answer in json.loads(look_up())[:5000])
    print(f"  {'10,000 values by POST /api/v1/lookup':56}{milliseconds(look_up)}")


def time_commands(site: pathlib.Path, listed: list[str]) -> None:
    commands = [["status"], ["check"], ["once"], ["explain", listed[0]], ["hosts"], ["feeds"], ["report"], ["audit"]]
    for command in [*commands, ["allow", listed[1]], ["block", "new.example"], ["export", "--format", "csv"]]:
        print(f"  {command[0]:56}{iocsync(site, *command).wall * 1000:7.0f}")


def install(feed: Feed) -> None:
    for largest, contacts in [(3000, 500), (300_000, 50_000)]:
        site, port = feed.folder / f"install-{largest}", free_port()
        listed = make(site, port, largest)
        first = iocsync(site, "once")
        print(f"\n30 feeds with {len(listed):,} rows and {len(set(listed)):,} values, and {contacts:,} sightings.")
        print(f"The first sync takes {first.wall:.1f} s, {first.cpu:.1f} s of CPU and {first.megabytes:.0f} MB.")
        log_contacts(site, listed, contacts)
        iocsync(site, "once")
        print("Milliseconds of each command, and of each route's first request and its median:")
        time_commands(site, listed)
        with running([BINARY, "-c", site / "iocsync.toml", "run"], port):
            time_routes(f"http://127.0.0.1:{port}", listed)
