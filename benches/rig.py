"""What the benchmarks share: a feed that nginx serves on loopback, sites that poll it, and a way to measure a command."""

import contextlib
import json
import pathlib
import resource
import socket
import subprocess
import tempfile
import time
import typing

BINARY = pathlib.Path(__file__).resolve().parent.parent / "target" / "release" / "iocsync"


class Usage(typing.NamedTuple):
    cpu: float
    kernel: float
    megabytes: float
    wall: float


def address(chance):
    return ".".join(map(str, [chance.randrange(1, 224), *chance.randbytes(3)]))


def row(chance, kind=None):
    kind = kind or chance.choices(["ipv4", "domain", "sha256", "url"], [45, 30, 20, 5])[0]
    name = f"{chance.getrandbits(48):x}.example"
    value = {"ipv4": address(chance), "domain": name, "sha256": chance.randbytes(32).hex(), "url": f"https://{name}/payload"}[kind]
    return json.dumps({"type": kind, "value": value, "confidence": "high", "reason": f"Seen in report {chance.getrandbits(220):055x}"})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def measure(site, *command):
    # GNU time gives the peak, which here would include Python's own, but rounds the seconds.
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["time", "-o", "usage", "-f", "%M", *command], cwd=site, check=True, stdout=subprocess.DEVNULL)
    wall, after = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    user, kernel = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
    return Usage(user + kernel, kernel, int((site / "usage").read_text()) * 1024 / 1e6, wall)


def iocsync(site, *arguments):
    return measure(site, BINARY, "-c", "iocsync.toml", *arguments)


def explain(site, value):
    return json.loads(subprocess.check_output([BINARY, "-c", "iocsync.toml", "--json", "explain", value], cwd=site))


def figure(process, file, name):
    """A number from the process's folder in /proc."""
    return next(int(line.split()[1]) for line in open(f"/proc/{process.pid}/{file}") if line.startswith(f"{name}:"))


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


class Feed:
    """One file on two ports. Only `validating_url` answers conditional requests."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.validating_port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.validating_url = f"http://127.0.0.1:{self.validating_port}"

    def publish(self, rows):
        (self.folder / "www/iocs/feed").write_text(f'{{"iocs":[{",".join(rows)}],"count":{len(rows)}}}')

    def site(self, name, config, url=None):
        site = self.folder / name
        site.mkdir(exist_ok=True)
        api = f'api = {{ base_url = "{url or self.url}", key_file = "key" }}'
        (site / "iocsync.toml").write_text(f'state_dir = "state"\n{api}\nsources.iocs.type = "iocs"\n{config}')
        (site / "key").write_text("key")
        return site

    @contextlib.contextmanager
    def daemon(self, name, config):
        """Yields its folder, its process and its server's URL."""
        port = free_port()
        # The load generator stands for many devices, but connects from one address.
        server = f'server = {{ listen = "127.0.0.1:{port}", collections = {{}}, max_connections_per_address = 512 }}'
        site = self.site(name, f"{config}\n{server}")
        with running([BINARY, "-c", site / "iocsync.toml", "run"], port) as process:
            yield site, process, f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def served_feed():
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        feed = Feed(folder)
        folder.chmod(0o755)
        (folder / "www/iocs").mkdir(parents=True)
        server = f"server {{ listen 127.0.0.1:{feed.port}; root {folder}/www; etag off; if_modified_since off; }}"
        server += f"server {{ listen 127.0.0.1:{feed.validating_port}; root {folder}/www; }}"
        (folder / "nginx.conf").write_text(f"daemon off; worker_processes 2; pid {folder}/pid; events {{}} http {{ access_log off; sendfile on; {server} }}")
        with running(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"], feed.port):
            yield feed
