#!/usr/bin/env python3
"""The licences of the crates that go into fence.

licences.py check     fails if one may not be distributed with fence
licences.py notices   checks, and prints each crate's notices
"""

import json
import re
import subprocess
import sys
from pathlib import Path

# Each is permissive, and can be combined with libnftnl's GPL-2.0-or-later (Apache-2.0, at version 3).
ALLOWED = {"Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "MIT", "Unicode-3.0", "Zlib"}
NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)
ROOT = Path(__file__).resolve().parent.parent


def is_allowed(expression):
    """Whether an SPDX expression can be met with ALLOWED alone.

    >>> [is_allowed(it) for it in ("MIT/GPL-3.0", "(SSPL-1.0 OR MIT) AND ISC", "MIT OR X AND Y")]
    [True, True, True]
    >>> [is_allowed(it) for it in ("MIT AND SSPL-1.0", "(MIT OR ISC) AND X", "MIT WITH X", "(MIT", "")]
    [False, False, False, False, False]
    """

    def flat(text):
        choices = (choice.split(" AND ") for choice in text.split(" OR "))
        return any(all(name.strip() in ALLOWED for name in names) for names in choices)

    text, found = expression.replace("/", " OR "), True
    while found:
        text, found = re.subn(r"\(([^()]*)\)", lambda group: "MIT" if flat(group[1]) else "no", text)
    return flat(text)


def crates():
    """Others' crates that fence or its build needs on Linux. Those for tests are left out."""

    def output(*words):
        return subprocess.run(words, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout

    platforms = [f"--filter-platform={arch}-unknown-linux-gnu" for arch in ("x86_64", "aarch64")]
    metadata = json.loads(output("cargo", "metadata", "--locked", "--format-version=1", *platforms))
    edges = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    own = metadata["workspace_members"]
    needed, waiting = set(), list(own)
    while waiting:
        for edge in edges[waiting.pop()]:
            if edge["pkg"] not in needed and any(use["kind"] != "dev" for use in edge["dep_kinds"]):
                needed.add(edge["pkg"])
                waiting.append(edge["pkg"])
    found = (crate for crate in metadata["packages"] if crate["id"] in needed.difference(own))
    return sorted(found, key=lambda crate: (crate["name"], crate["version"]))


def title(crate):
    return f"{crate['name']} {crate['version']} ({crate['license'] or 'no licence named'})"


def notices(crate):
    directory = Path(crate["manifest_path"]).parent
    files = sorted(path for path in directory.rglob("*") if NOTICE.match(path.name) and path.is_file())
    texts = [path.read_text(errors="replace").strip() for path in files if path.suffix != ".rs"]
    # Names without addresses.
    authors = ", ".join(author.split(" <")[0] for author in crate["authors"]) or "its authors"
    return texts or [f"By {authors}. The crate has no licence file; its licence's text is elsewhere in this one."]


def print_notices(found):
    holders = {}
    for crate in found:
        for text in notices(crate):
            # Many differ only in their spacing.
            holders.setdefault(" ".join(text.split()), (text, {}))[1][title(crate)] = None
    for text, titles in holders.values():
        print("", "-" * 79, *titles, "", text, sep="\n")


def main(words):
    if words not in (["check"], ["notices"]):
        sys.exit(__doc__)
    found = crates()
    refused = [title(crate) for crate in found if not is_allowed(crate["license"] or "")]
    if refused:
        sys.exit("\n  ".join([f"these crates cannot be used under {', '.join(sorted(ALLOWED))}:", *refused]))
    if words == ["notices"]:
        print_notices(found)
    else:
        print(f"the licences of {len(found)} crates are allowed")


if __name__ == "__main__":
    main(sys.argv[1:])
