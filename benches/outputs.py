"""Large outputs, each in the real program that takes it."""

import hashlib
import json
import random
import re
import socket
import subprocess
import threading
import time
import urllib.request

from rig import figure, free_port, iocsync, measure, row, running


def stix(feed, count=50_000):
    chance = random.Random(3)
    rows = [row(chance, "domain") for _ in range(count)]
    feed.publish(rows)
    site = feed.site("stix", 'sinks.tip = { type = "stix", path = "stix" }')
    first = iocsync(site, "once")
    assert sum(1 for _ in (site / "stix/indicator").iterdir()) == count
    size = int(subprocess.check_output(["du", "-sB1", site / "stix"]).split()[0])
    feed.publish(rows[count // 100 :] + [row(chance, "domain") for _ in range(count // 100)])
    again = iocsync(site, "once")
    print(f"\nSTIX folder of {count:,}: {first.wall:.0f} s, {first.cpu:.0f} s of CPU, {first.megabytes:.0f} MB peak, {size / 1e6:.0f} MB on disk; 1% changed: {again.wall:.1f} s")


def syslog(feed, count=200_000):
    """The receiver first accepts and never reads, and then rsyslog takes its place."""
    chance, port = random.Random(4), free_port()
    feed.publish([row(chance, "domain") for _ in range(count)])
    sinks = f'sinks.events = {{ type = "file", path = "events.jsonl" }}\nsinks.siem = {{ type = "syslog", address = "tcp://127.0.0.1:{port}" }}'
    with socket.create_server(("127.0.0.1", port)), feed.daemon("syslog", sinks) as (site, daemon, _):
        while not (site / "events.jsonl").exists() or sum(1 for _ in open(site / "events.jsonl")) < count:
            time.sleep(0.5)
        stalled_peak = figure(daemon, "status", "VmHWM") * 1024 / 1e6
    (site / "rsyslog.conf").write_text(f"""module(load="imtcp") input(type="imtcp" address="127.0.0.1" port="{port}")
        template(name="bare" type="string" string="%msg%\\n") if $app-name == "iocsync" then action(type="omfile" file="{site}/received" template="bare")""")
    with running(["rsyslogd", "-n", "-f", site / "rsyslog.conf", "-i", "NONE"], port):
        usage = iocsync(site, "once")
    assert len({json.loads(line)["id"] for line in open(site / "received")}) == count
    print(f"\nsyslog, {count:,} events: {stalled_peak:.0f} MB peak while stalled, then {count / usage.wall:,.0f} a second into rsyslog")


def nftables(feed, count=500_000):
    # Odd addresses of one /8, so that none is protected and no two merge.
    numbers = random.Random(5).sample(range(1, 1 << 24, 2), count)
    addresses = [socket.inet_ntoa((11 << 24 | number).to_bytes(4, "big")) for number in numbers]
    feed.publish([json.dumps({"type": "ipv4", "value": address, "confidence": "high"}) for address in addresses])
    site = feed.site("nftables", 'sinks.ti = { type = "blocklist", format = "nftables", path = "list.nft" }')
    sync = iocsync(site, "once")
    timed = "/usr/bin/time -a -o loads -f '%e %M' nft -f list.nft"
    measure(site, "unshare", "--net", "sh", "-ec", f"{timed}; {timed}; nft -j list set inet iocsync ti_v4 >set.json")
    assert set(json.loads((site / "set.json").read_text())["nftables"][1]["set"]["elem"]) == set(addresses)
    first, first_peak, again, peak = map(float, (site / "loads").read_text().split())
    print(f"\nnftables, {count:,} addresses: sync {sync.wall:.1f} s; nft loads it in {first:.1f} s, and over the last in {again:.1f} s, with {max(first_peak, peak) * 1024 / 1e6:.0f} MB")


def server(feed):
    chance = random.Random(1)
    rows = [row(chance, "domain") for _ in range(100_000)]
    feed.publish(rows)
    with feed.daemon("www", 'sinks.list = { type = "blocklist", path = "list" }') as (site, _, origin):
        iocsync(site, "once")
        url, editions, fetched, stop = f"{origin}/lists/list", set(), [], threading.Event()

        def keep_syncing():
            while not stop.is_set():
                editions.add(hashlib.md5((site / "list").read_bytes()).digest())
                rows[0] = row(chance, "domain")
                feed.publish(rows)
                iocsync(site, "once")
                fetched.extend(hashlib.md5(urllib.request.urlopen(url).read()).digest() for _ in range(5))
            editions.add(hashlib.md5((site / "list").read_bytes()).digest())

        quiet, nginx = requests_a_second(url), requests_a_second(f"{feed.url}/list")
        syncing = threading.Thread(target=keep_syncing)
        syncing.start()
        busy = requests_a_second(url)
        stop.set()
        syncing.join()
    assert fetched and set(fetched) <= editions, "a body was torn"
    print(f"\n200 clients, 100,000 entries, requests a second: nginx {nginx:.0f}, iocsync {quiet:.0f}, during {len(editions) - 1} syncs {busy:.0f}")


def requests_a_second(url):
    report = subprocess.run(["wrk", "-t1", "-c200", "-d8s", "--timeout", "8s", url], check=True, capture_output=True, text=True).stdout
    assert "errors" not in report and "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec:\s*([\d.]+)", report)[1])
