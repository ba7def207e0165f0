#!/usr/bin/env python3
"""Builds iocsync and runs every benchmark, or those that are named: benches/scale.py [NAME ...]

It needs the programs that .ci/install installs, and root for `nftables`, `firewall`, `countries` and `zone`. Everything stays on loopback or in a network
namespace of its own, and nothing contacts the generated addresses.
"""

import subprocess
import sys

import enforcing
import following
import growth
import install
import matching
import outputs
import polling
import rig

BENCHMARKS = {run.__name__: run for run in [polling.syncs, polling.names, polling.idle, polling.idle_with_defaults, following.taxii, matching.match,
    outputs.stix, outputs.syslog, outputs.nftables, outputs.server, enforcing.firewall, enforcing.countries, enforcing.zone, install.install, growth.growth]}

names = sys.argv[1:] or BENCHMARKS
if not set(names) <= set(BENCHMARKS):
    sys.exit(f"the benchmarks are: {', '.join(BENCHMARKS)}")
subprocess.run(["cargo", "build", "--quiet", "--locked", "--release"], cwd=rig.BINARY.parents[2], check=True)
with rig.served_feed() as feed:
    for name in names:
        BENCHMARKS[name](feed)
        sys.stdout.flush()
