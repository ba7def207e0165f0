#!/usr/bin/env python3
"""iocsync at 100,000 and 1,000,000 rows, beside the shell script that people use instead, and its list server beside nginx.

Needs a release build, and curl, jq, iprange, nginx, wrk and GNU time. Everything stays on loopback, and nothing contacts
the generated addresses. Usage: benches/scale.py [ROWS ...]
"""

import contextlib
import hashlib
import json
import pathlib
import random
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request

BINARY = pathlib.Path(__file__).resolve().parent.parent / "target/release/iocsync"

BASELINE = """set -e; export LC_ALL=C; touch old
curl -sf "$0" | jq -r '.iocs[] | [.type, .value, .confidence] | @tsv' | sort -u >new
comm -13 old new >added; comm -23 old new >removed
grep ^ipv4 new | cut -f2 | iprange >addresses; grep ^domain new | cut -f2 >domains; mv new old"""

SINKS = """
sinks.events = { type = "file", path = "events.jsonl" }
sinks.addresses = { type = "blocklist", path = "addresses.txt", filter.types = ["ipv4", "ipv6"] }
sinks.domains = { type = "blocklist", path = "domains.txt", filter.types = ["domain"] }
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def row(chance):
    kind = chance.choices(["ipv4", "domain", "sha256", "url"], [45, 30, 20, 5])[0]
    name = f"{chance.getrandbits(48):x}.example"
    address = ".".join(map(str, [chance.randrange(1, 224), *chance.randbytes(3)]))
    value = {"ipv4": address, "domain": name, "sha256": chance.randbytes(32).hex(), "url": f"https://{name}/payload"}[kind]
    return json.dumps({"type": kind, "value": value, "confidence": "high", "reason": f"Seen in report {chance.getrandbits(220):055x}"})


class Bench:
    def __init__(self, folder, port):
        self.folder, self.port = folder, port

    def publish(self, rows):
        (self.folder / "www/iocs/feed").write_text(f'{{"iocs":[{",".join(rows)}],"count":{len(rows)}}}')

    def site(self, name, config):
        site = self.folder / name
        site.mkdir(exist_ok=True)
        api = f'api = {{ base_url = "http://127.0.0.1:{self.port}", key_file = "key" }}'
        (site / "iocsync.toml").write_text(f'state_dir = "state"\n{api}\nsources.iocs.type = "iocs"\n{config}')
        (site / "key").write_text("key")
        return site

    def measure(self, site, *command):
        """CPU seconds, peak MB and wall seconds."""
        began = time.monotonic()
        subprocess.run(["time", "-o", "usage", "-f", "%U %S %M", *command], cwd=site, check=True, stdout=subprocess.DEVNULL)
        user, system, peak = map(float, (site / "usage").read_text().split())
        return user + system, peak * 1024 / 1e6, time.monotonic() - began

    def iocsync(self, site, *arguments):
        return self.measure(site, BINARY, "-c", "iocsync.toml", *arguments)

    def syncs(self, count):
        chance = random.Random(count)
        rows = [row(chance) for _ in range(count * 98 // 100)]
        rows += chance.choices(rows, k=count - len(rows))
        site = self.site(str(count), SINKS)
        print(f"\n{count:,} rows               CPU s  baseline  times less  peak MB")
        for case in ["first sync", "identical bytes", "reshuffled", "1% changed"]:
            if case == "1% changed":
                rows[: count // 100] = [row(chance) for _ in range(count // 100)]
            if case != "identical bytes":
                chance.shuffle(rows)
                self.publish(rows)
            events = (site / "events.jsonl").stat().st_size if case != "first sync" else 0
            cpu, peak, _ = self.iocsync(site, "once")
            assert ((site / "events.jsonl").stat().st_size > events) == (case in ["first sync", "1% changed"])
            baseline, *_ = self.measure(site, "sh", "-c", BASELINE, f"http://127.0.0.1:{self.port}/iocs/feed")
            print(f"  {case:22}{cpu:7.2f}{baseline:10.2f}{baseline / cpu:12.1f}{peak:9.0f}", flush=True)
        for command in [["status"], ["explain", json.loads(rows[-1])["value"]]]:
            print(f"  {command[0]}: {sorted(self.iocsync(site, *command)[2] for _ in range(5))[2] * 1000:.0f} ms")

    def serving(self):
        chance, port = random.Random(1), free_port()
        rows = [f'{{"type":"domain","value":"{chance.getrandbits(48):x}.example","confidence":"high"}}' for _ in range(100_000)]
        self.publish(rows)
        site = self.site("www", f'sinks.list = {{ type = "blocklist", path = "list" }}\nserver = {{ listen = "127.0.0.1:{port}", collections = {{}} }}')
        self.iocsync(site, "once")
        url, editions, fetched = f"http://127.0.0.1:{port}/lists/list", set(), []
        with running([BINARY, "-c", site / "iocsync.toml", "run"], port):
            stop = threading.Event()

            def keep_syncing():
                while not stop.is_set():
                    editions.add(hashlib.md5((site / "list").read_bytes()).digest())
                    rows[0] = f'{{"type":"domain","value":"{chance.getrandbits(48):x}.example","confidence":"high"}}'
                    self.publish(rows)
                    self.iocsync(site, "once")
                    fetched.extend(hashlib.md5(urllib.request.urlopen(url).read()).digest() for _ in range(5))
                editions.add(hashlib.md5((site / "list").read_bytes()).digest())

            quiet, nginx = load(url), load(f"http://127.0.0.1:{self.port}/list")
            syncing = threading.Thread(target=keep_syncing)
            syncing.start()
            busy = load(url)
            stop.set()
            syncing.join()
        assert fetched and set(fetched) <= editions, "a body was torn"
        print(f"\n200 clients, 100,000 entries, requests a second: nginx {nginx:.0f}, iocsync {quiet:.0f}, during {len(editions) - 1} syncs {busy:.0f}")

    def idling(self):
        chance, port = random.Random(2), free_port()
        self.publish([row(chance) for _ in range(2000)])
        site = self.site("idle", SINKS + f'server = {{ listen = "127.0.0.1:{port}" }}')
        with running([BINARY, "-c", site / "iocsync.toml", "run"], port) as daemon:
            figure = lambda file, name: int(re.search(rf"^{name}:\s*(\d+)", open(f"/proc/{daemon.pid}/{file}").read(), re.M)[1])
            time.sleep(5)
            written = figure("io", "write_bytes")
            time.sleep(20)
            print(f"\nidle with 2,000 indicators: {figure('status', 'VmRSS') * 1024 / 1e6:.0f} MB, {figure('io', 'write_bytes') - written} bytes written in 20 s")


def load(url):
    report = subprocess.run(["wrk", "-t1", "-c200", "-d8s", "--timeout", "8s", url], check=True, capture_output=True, text=True).stdout
    assert "errors" not in report and "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec:\s*([\d.]+)", report)[1])


@contextlib.contextmanager
def running(command, port):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert process.poll() is None, f"{command[0]} ended"
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, port = pathlib.Path(name), free_port()
        folder.chmod(0o755)
        (folder / "www/iocs").mkdir(parents=True)
        # Without validators, "identical bytes" is really downloaded.
        server = f"server {{ listen 127.0.0.1:{port}; root {folder}/www; etag off; if_modified_since off; }}"
        (folder / "nginx.conf").write_text(f"daemon off; worker_processes 2; pid {folder}/pid; events {{}} http {{ access_log off; sendfile on; {server} }}")
        with running(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"], port):
            bench = Bench(folder, port)
            for count in map(int, sys.argv[1:] or [100_000, 1_000_000]):
                bench.syncs(count)
            if len(sys.argv) == 1:
                bench.serving()
                bench.idling()


main()
