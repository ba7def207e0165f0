"""Matches made-up logs against a million indicators, beside `grepcidr` and a hash look-up in `mawk`."""

import base64
import hashlib
import json
import random
import subprocess
import time

from enforcing import cpu_seconds
from rig import BINARY, address, figure, iocsync, measure, row

INDICATORS = 1_000_000
LINES = 1_000_000
# One line in this many has an indicator.
HIT_EVERY = 1000
RUNS = 3
ZEEK_FIELDS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto trans_id rtt query qclass qclass_name qtype qtype_name"
ZEEK_FIELDS += " rcode rcode_name AA TC RD RA Z answers TTLs rejected"
# Each program first loads the indicators, and then looks up the fields that hold a name or an address.
LOAD = "NR == FNR { listed[$0]; next } "
MAWK = {
    "zeek": ["-F", "\t", LOAD + "($10 in listed) || ($22 in listed)"],
    "eve": ["-F", '"', LOAD + "{ for (i = 2; i < NF; i += 2) if ($i in listed) { print; next } }"],
    "text": [LOAD + "{ for (i = 1; i <= NF; i++) if ($i in listed) { print; next } }"],
}


def zeek(second, client, port, name, answer):
    flags = "1\tC_INTERNET\t1\tA\t0\tNOERROR\tF\tF\tT\tT\t0"
    uid = base64.b64encode(hashlib.md5(str(second).encode()).digest(), b"xy").decode()[:17]
    return f"{second:.6f}\tC{uid}\t{client}\t{port}\t10.0.0.53\t53\tudp\t{port}\t0.012345\t{name}\t{flags}\t{answer}\t300.000000\tF"


def eve(second, client, port, name, answer):
    dns = {"version": 2, "type": "answer", "id": port, "flags": "8180", "qr": True, "rd": True, "ra": True, "rrname": name, "rrtype": "A"}
    dns |= {"rcode": "NOERROR", "answers": [{"rrname": name, "rrtype": "A", "ttl": 300, "rdata": answer}]}
    event = {"timestamp": time.strftime("%FT%T.000000+0000", time.gmtime(second)), "flow_id": int(second * 1e6), "in_iface": "eth0"}
    event |= {"event_type": "dns", "src_ip": client, "src_port": port, "dest_ip": "10.0.0.53", "dest_port": 53, "proto": "UDP", "dns": dns}
    return json.dumps(event, separators=(",", ":"))


def text(second, client, port, name, answer):
    header = time.strftime("%b %e %T gateway relay[812]:", time.gmtime(second))
    return f"{header} session {port} of user alice from {client} reached {name} at {answer} and closed after 12 requests with status ok"


def iso(second):
    return time.strftime("%FT%TZ", time.gmtime(second))


def ecs(second, client, port, name, answer):
    event = {"@timestamp": iso(second), "source": {"ip": client, "port": port}, "destination": {"ip": answer, "port": 443, "domain": name}}
    event |= {"event": {"action": "allow", "dataset": "edr.network"}, "process": {"executable": "C:\\tools\\node.exe"}, "ecs": {"version": "8.17.0"}}
    return json.dumps(event, separators=(",", ":"))


def document(*contact):
    return ecs(*contact) + ","


def journald(second, client, port, name, answer):
    entry = {"__REALTIME_TIMESTAMP": str(int(second * 1e6)), "_BOOT_ID": "8f1b6c1d2e3f4a5b9c8d7e6f5a4b3c2d", "_HOSTNAME": "gateway"}
    return json.dumps(entry | {"SYSLOG_IDENTIFIER": "relay", "MESSAGE": f"src={client} dst={answer} query={name} action=allow"})


def xml(second, client, port, name, answer):
    data = {"Image": "C:\\Windows\\System32\\svchost.exe", "SourceIp": client, "SourcePort": port, "DestinationIp": answer, "DestinationHostname": name}
    system = f"<EventID>3</EventID><TimeCreated SystemTime='{iso(second)}'/><Computer>ws01.corp.test</Computer>"
    fields = "".join(f"<Data Name='{key}'>{value}</Data>" for key, value in data.items())
    return f"<Event xmlns='http://schemas.microsoft.com/win/2004/08/events/event'><System>{system}</System><EventData>{fields}</EventData></Event>"


def pairs(second, client, port, name, answer):
    start = f'eventtime={int(second * 1e9)} logid="0316013056" type="utm" subtype="webfilter" level="notice" vd="root" policyid=7'
    return f'{start} srcip={client} srcport={port} srcintf="port1" dstip={answer} dstport=443 proto=6 hostname="{name}" action="passthrough" url="/"'


def cef(second, client, port, name, answer):
    return f"CEF:0|Acme|Proxy|4|100|Web request|3|rt={int(second * 1000)} src={client} spt={port} dst={answer} dpt=443 request=https://{name}/a?b\\=1 act=allowed"


def leef(second, client, port, name, answer):
    return f"LEEF:1.0|Acme|Proxy|4|100|devTime={int(second * 1000)}\tsrc={client}\tsrcPort={port}\tdst={answer}\tdstPort=443\turl=https://{name}/\taction=allowed"


def csv(second, client, port, name, answer):
    return f'{iso(second)},alice,{client},{port},{answer},443,{name},Allowed,"Business, Search Engines",1500,48211'


def w3c(second, client, port, name, answer):
    return f"{iso(second)[:-1].replace('T', ' ')} {client} alice GET {name} /a/index.html - {answer} 200 OBSERVED Mozilla/5.0+(Windows+NT+10.0)"


SYNTAXES = {
    ecs: "",
    document: '{"Records":[',
    journald: "",
    xml: "",
    pairs: "",
    cef: "",
    leef: "",
    csv: "Time,User,Source IP,Source Port,Destination IP,Destination Port,Domain,Action,Categories,Sent,Received\n",
    w3c: "#Fields: date time c-ip cs-username cs-method cs-host cs-uri-path cs-uri-query r-ip sc-status sc-filter-result cs(User-Agent)\n",
}


def contacts(listed):
    """500 clients ask for 50,000 names, a few of them far more often than the rest."""
    chance = random.Random(2)
    unlisted = (value for value in iter(lambda: address(chance), None) if value not in listed["ipv4"])
    sites = [(f"www.{chance.getrandbits(40):x}.example", next(unlisted)) for _ in range(50_000)]
    # Built-in protection keeps many addresses from being indicators, so these come from a range that it leaves alone.
    addresses = sorted(value for value in listed["ipv4"] if value.startswith("45.9."))
    names = sorted(listed["domain"])
    began = time.time() - LINES / 100
    for number in range(LINES):
        name, answer = sites[int(len(sites) * chance.random() ** 4)]
        if number % (2 * HIT_EVERY) == 0:
            name = chance.choice(names)
        elif number % HIT_EVERY == 0:
            answer = chance.choice(addresses)
        client = chance.randrange(500)
        yield began + number / 100, f"10.0.{1 + client // 250}.{1 + client % 250}", chance.randrange(1024, 65536), name, answer


def prepare(feed):
    chance = random.Random(1)
    rows = [row(chance) for _ in range(INDICATORS)]
    feed.publish(rows)
    site = feed.site("match", 'sinks.sightings = { type = "file", path = "sightings.jsonl", filter.kinds = ["sighting"] }')
    iocsync(site, "once")
    listed = {}
    for record in map(json.loads, rows):
        listed.setdefault(record["type"], set()).add(record["value"])
    (site / "all.txt").write_text("".join(f"{value}\n" for values in listed.values() for value in values))
    (site / "addresses.txt").write_text("".join(f"{value}\n" for value in listed["ipv4"] if not value.startswith("10.")))
    (site / "empty.log").write_text("")
    lines = list(contacts(listed))
    for write in [zeek, eve, text]:
        header = "#fields\t" + ZEEK_FIELDS.replace(" ", "\t") + "\n" if write is zeek else ""
        (site / f"{write.__name__}.log").write_text(header + "".join(write(*line) + "\n" for line in lines))
    for write, header in SYNTAXES.items():
        end = "" if write is document else "\n"
        (site / f"{write.__name__}.log").write_text(header + "".join(write(*line) + end for line in lines))
    return site


def median(run):
    return sorted((run() for _ in range(RUNS)), key=lambda usage: usage.cpu)[RUNS // 2]


def match(feed):
    site = prepare(feed)
    start = median(lambda: iocsync(site, "match", "empty.log"))
    print(f"\n`match` with {INDICATORS:,} indicators starts in {start.wall:.2f} s, with {start.cpu:.2f} s of CPU")
    for name, awk in MAWK.items():
        log = f"{name}.log"
        hits = subprocess.check_output([BINARY, "-c", "iocsync.toml", "--json", "match", log], cwd=site).count(b"\n")
        assert hits == LINES // HIT_EVERY, hits
        ours = median(lambda: iocsync(site, "match", log))
        grepcidr = median(lambda: measure(site, "grepcidr", "-f", "addresses.txt", log))
        mawk = median(lambda: measure(site, "mawk", *awk, "all.txt", log))
        megabytes = (site / log).stat().st_size / 1e6
        print(
            f"  {name}, {megabytes:.0f} MB: {ours.cpu:.2f} s of CPU, {ours.wall:.2f} s in all, {ours.megabytes:.0f} MB at most;"
            f" {megabytes / (ours.cpu - start.cpu):.0f} MB a CPU second after the start;"
            f" grepcidr {grepcidr.cpu:.2f} s, mawk {mawk.cpu:.2f} s; {min(grepcidr.cpu, mawk.cpu) / ours.cpu:.1f} times less"
        )
    for log in [f"{write.__name__}.log" for write in SYNTAXES]:
        hits = subprocess.check_output([BINARY, "-c", "iocsync.toml", "--json", "match", log], cwd=site).count(b'"client":"10.0.')
        assert hits == LINES // HIT_EVERY, hits
        ours = median(lambda: iocsync(site, "match", log))
        # grepcidr stops at a line's first hit, so it is given the document's records as lines.
        grepcidr = median(lambda: measure(site, "grepcidr", "-f", "addresses.txt", log.replace("document", "ecs")))
        megabytes = (site / log).stat().st_size / 1e6
        print(f"  {log}, {megabytes:.0f} MB: {ours.cpu:.2f} s of CPU, {ours.megabytes:.0f} MB at most; grepcidr {grepcidr.cpu:.2f} s; {grepcidr.cpu / ours.cpu:.1f} times less")
    remembering, forgetting = (sorted(follow(site, remember) for _ in range(RUNS))[RUNS // 2] for remember in ["30d", "0s"])
    print(f"  remembering takes {remembering / forgetting:.1f} times the CPU of not remembering, where the target is 2.5")


def follow(site, remember):
    for file in (site / "state").glob("sightings.db*"):
        file.unlink()
    log_table = f'logs.dns = {{ path = "zeek.log", remember = "{remember}" }}\n'
    (site / "follow.toml").write_text(log_table + (site / "iocsync.toml").read_text())
    command = [BINARY, "-c", site / "follow.toml"]
    began = time.monotonic()
    with subprocess.Popen([*command, "run"], stderr=subprocess.DEVNULL) as daemon:
        try:
            log = {"lines": 0}
            while log["lines"] < LINES:
                time.sleep(0.5)
                log = json.loads(subprocess.run([*command, "--json", "status"], capture_output=True).stdout)["logs"]["dns"]
            seconds = time.monotonic() - began
            assert log["hits"] == LINES // HIT_EVERY, log
            peak = figure(daemon, "status", "VmHWM") * 1024 / 1e6
            cpu, _ = cpu_seconds(daemon)
        finally:
            daemon.terminate()
    stored = (site / "state/sightings.db").stat().st_size / 1e6
    print(f"  with remember = {remember}, the daemon follows the Zeek log at {LINES / seconds:,.0f} lines a second, in {cpu:.2f} s of CPU and {peak:.0f} MB, and stores {stored:.0f} MB")
    return cpu
