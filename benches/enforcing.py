"""The firewall sink, zone transfers to BIND, and the console, each at a large size. The first two need root."""

import contextlib
import os
import random
import socket
import statistics
import subprocess
import time

from rig import BINARY, figure, iocsync, measure, row


@contextlib.contextmanager
def daemon_in_namespace(feed, name, config, values):
    """Yields its folder and its process, once it has synced the values from a local file."""
    site = feed.folder / name
    site.mkdir()
    (site / "iocsync.toml").write_text(f'state_dir = "state"\nsources.own = {{ type = "list", path = "own.txt" }}\n{config}')
    save(site, values)
    command = ["unshare", "--net", "sh", "-ec", f"ip link set lo up; exec {BINARY} -c iocsync.toml run"]
    with subprocess.Popen(command, cwd=site, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("running" in line for line in process.stderr)
            iocsync(site, "once")
            yield site, process
        finally:
            process.terminate()


def save(site, values):
    (site / "saving").write_text("".join(f"{value}\n" for value in values))
    (site / "saving").rename(site / "own.txt")


def beside(process, *command):
    return ["nsenter", "--net", "--target", str(process.pid), *command]


def cpu_seconds(process):
    """Returns the process's own time, and that of its children."""
    ticks = [int(field) / os.sysconf("SC_CLK_TCK") for field in open(f"/proc/{process.pid}/stat").read().split()[13:17]]
    return sum(ticks[:2]), sum(ticks[2:])


def seconds_until(condition, began):
    while not condition():
        time.sleep(0.05)
    return time.monotonic() - began


def firewall(feed, count=100_000, rounds=10):
    # Odd addresses of one /8, so that none is protected and no two merge. Each round deletes 0.5% and adds 0.5%.
    step = count // 200
    numbers = random.Random(6).sample(range(1, 1 << 24, 2), count + rounds * step)
    addresses = [socket.inet_ntoa((11 << 24 | number).to_bytes(4, "big")) for number in numbers]
    sinks = {
        "difference": 'sinks.edge.type = "nftables"',
        "reload": 'sinks.edge = { type = "blocklist", format = "nftables", path = "list.nft", apply = ["nft", "-f", "{path}"] }',
    }
    print(f"\nA 1% change of {count:,} addresses, mean CPU seconds of {rounds}:")
    for name, sink in sinks.items():
        with daemon_in_namespace(feed, name, sink, addresses[:count]) as (site, daemon):
            # The sink reads a new table back once, which is no part of a change.
            time.sleep(15)
            before = cpu_seconds(daemon)
            for start in range(step, rounds * step + 1, step):
                save(site, addresses[start : start + count])
                iocsync(site, "once")
            own, children = [(after - earlier) / rounds for after, earlier in zip(cpu_seconds(daemon), before)]
            print(f"  by {name}: {own + children:.2f}, of which nft {children:.3f}")
            if name == "difference":
                time_repairs(site, daemon, addresses[-1])


def time_repairs(site, daemon, address):
    repairs = lambda: subprocess.run([BINARY, "-c", "iocsync.toml", "--json", "status"], cwd=site, capture_output=True, text=True).stdout
    for damage, cause in [(f"delete element inet iocsync_edge addresses_v4 {{ {address} }}", "sets had been"), ("flush ruleset", "had been deleted")]:
        subprocess.run(beside(daemon, "nft", damage), check=True)
        print(f"    `{damage.split()[0]}` is repaired after {seconds_until(lambda: cause in repairs(), time.monotonic()):.1f} s")


NAMED_CONF = """controls { };
options {
    listen-on port 5353 { 127.0.0.1; }; listen-on-v6 { none; }; pid-file none; session-keyfile none; dnssec-validation no;
    response-policy { zone "rpz.iocsync"; } min-update-interval 0;
};
zone "example" { type primary; file "up.zone"; };
zone "rpz.iocsync" { type secondary; primaries { 127.0.0.1 port 5300; }; };
"""


def zone(feed):
    config = 'sinks.dns = { type = "blocklist", format = "rpz" }\nserver.dns = { listen = "127.0.0.1:5300", notify = ["127.0.0.1:5353"] }'
    for count in [10_000, 1_000_000]:
        chance = random.Random(7)
        names = [f"{chance.getrandbits(48):x}.example" for _ in range(count)]
        with daemon_in_namespace(feed, f"zone-{count}", config, names) as (site, daemon):
            (site / "named.conf").write_text(NAMED_CONF)
            (site / "up.zone").write_text("@ 60 SOA localhost. h.localhost. 1 60 60 60 60\n@ 60 NS localhost.\n* 60 A 192.0.2.80\n")
            with subprocess.Popen(beside(daemon, "named", "-g", "-c", "named.conf"), cwd=site, stderr=open(site / "named.log", "w")) as bind:
                try:
                    time_changes(site, daemon, count)
                finally:
                    bind.kill()


def time_changes(site, daemon, count):
    log_count = lambda text: (site / "named.log").read_text().count(text)
    is_blocked = lambda name: b"NXDOMAIN" in subprocess.run(beside(daemon, "dig", "-p5353", "@127.0.0.1", name), capture_output=True).stdout
    loaded = seconds_until(lambda: log_count("reload done") >= 1, time.monotonic())
    transferred, applied = [], []
    for number in range(3):
        time.sleep(2)
        began = time.monotonic()
        with subprocess.Popen([BINARY, "-c", "iocsync.toml", "block", f"new{number}.example"], cwd=site, stdout=subprocess.DEVNULL):
            transferred.append(seconds_until(lambda: log_count("6 records") > number, began))
        applied.append(seconds_until(lambda: is_blocked(f"new{number}.example"), began))
        seconds_until(lambda: log_count("reload done") >= number + 2, began)
    peak = figure(daemon, "status", "VmHWM") * 1024 / 1e6
    print(f"\nA zone of {count:,} names: BIND loads it in {loaded:.0f} s. It has a `block` after {statistics.median(transferred):.1f} s,")
    print(f"  and answers by it after {statistics.median(applied):.1f} s (medians of 3). The daemon's peak is {peak:.0f} MB.")


def countries(feed):
    tor = os.environ.get("IOCSYNC_TOOLS", "/var/tmp/iocsync-tools") + "/countries/usr/share/tor"
    site = feed.folder / "countries"
    site.mkdir()
    (site / "iocsync.toml").write_text(f"""state_dir = "state"
networks.path = ["{tor}/geoip", "{tor}/geoip6"]
sources.abroad = {{ type = "networks", except_countries = ["DE"] }}
sinks.edge = {{ type = "nftables", max_entries = 1_000_000 }}""")
    # The peak is that of the larger process, so iocsync's own is taken from a list that it only writes.
    ours = measure(site, "unshare", "--net", BINARY, "-c", "iocsync.toml", "once")
    nft = measure(site, "unshare", "--net", "nft", "-f", "state/tables/iocsync_edge.nft")
    config = (site / "iocsync.toml").read_text().replace('"state"', '"other"').replace('"nftables"', '"blocklist", path = "list.txt"')
    (site / "iocsync.toml").write_text(config)
    alone = iocsync(site, "once")
    ranges = len((site / "list.txt").read_text().splitlines())
    print(f"\nAll countries but one, {ranges:,} ranges: {ours.wall:.2f} s with nft, and {nft.wall:.2f} s for nft alone, which takes"
        f" {nft.megabytes:.0f} MB; {ours.wall / nft.wall:.1f} times. Without nft: {alone.wall:.2f} s and {alone.megabytes:.0f} MB")
