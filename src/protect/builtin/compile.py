#!/usr/bin/env python3
"""Writes compiled/*.txt from MISP's warninglists.

Usage: compile.py FOLDER COMMIT

FOLDER is the `lists` folder of a checkout of github.com/MISP/misp-warninglists, or has each list as NAME.json.
COMMIT is that checkout's commit, which goes in the credit.
"""

import datetime
import hashlib
import json
import sys
from pathlib import Path

# For each group, the warninglists that it is made from, and the reason that their entries are given.
GROUPS = {
    "cdn": {"akamai": "Akamai", "cloudflare": "Cloudflare", "fastly": "Fastly"},
    "platforms": {"lots-project": "a site that hosts anyone's content", "url-shortener": "a URL shortener"},
    "services": {
        "google": "Google",
        "google-gmail-sending-ips": "Gmail's mail servers",
        "apple": "Apple",
        "microsoft-office365": "Microsoft 365",
        "microsoft-office365-ip": "Microsoft 365 and its sign-in",
        "captive-portals": "connectivity checks",
        "crl-hostname": "certificate revocation checks",
    },
}
RANKINGS = ["majestic_million", "cisco_top10k"]
RANKINGS_CREDIT = [
    "# majestic_million is the top 10,000 of the Majestic Million, by Majestic (CC BY 3.0).",
    "# cisco_top10k is from the Cisco Umbrella popularity list.",
]


def read(folder, name):
    """Returns a list's version and its entries. A leading dot is dropped, since only the name itself is protected."""
    flat = folder / f"{name}.json"
    warninglist = json.loads((flat if flat.exists() else folder / name / "list.json").read_text())
    return warninglist["version"], {entry.lower().lstrip(".") for entry in warninglist["list"]}


def header(commit, versions):
    return [
        f"# compile.py wrote this file on {datetime.date.today()}. Do not edit it.",
        f"# The data is from github.com/MISP/misp-warninglists at {commit}, by the MISP project (CC0):",
        *(f"#   {name}, version {version}" for name, version in versions.items()),
    ]


def compile_group(folder, commit, reasons):
    versions = {}
    reason_of = {}
    for name, reason in reasons.items():
        versions[name], entries = read(folder, name)
        reason_of.update(dict.fromkeys(entries, reason))
    lines = [f"{entry} # {reason}" for entry, reason in sorted(reason_of.items())]
    return "\n".join([*header(commit, versions), "", *lines, ""])


def compile_popular(folder, commit):
    versions = {}
    names = set()
    for ranking in RANKINGS:
        versions[ranking], entries = read(folder, ranking)
        names |= entries
    # The program searches the text as it is, so the names are sorted from their ends.
    text = "".join(f"{name}\n" for name in sorted(names, key=lambda name: name[::-1]))
    digest = f"# The SHA-256 of the names is {hashlib.sha256(text.encode()).hexdigest()}."
    return "\n".join([*header(commit, versions), *RANKINGS_CREDIT, digest, "", text])


def main():
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    folder, commit = Path(sys.argv[1]), sys.argv[2]
    output = Path(__file__).parent / "compiled"
    output.mkdir(exist_ok=True)
    for group, reasons in GROUPS.items():
        (output / f"{group}.txt").write_text(compile_group(folder, commit, reasons))
    (output / "popular.txt").write_text(compile_popular(folder, commit))


main()
