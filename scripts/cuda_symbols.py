#!/usr/bin/env python3
"""Rewrites the `symbols` rows of sdk/src/cuda/cuda.txt from the headers in NVIDIA's PyPI wheels.

A symbol is dated by the first release whose cuda.h or nvml.h declares it. Needs pip and the network.
"""

import re
import subprocess
import sys
import tempfile
import textwrap
import zipfile
from pathlib import Path

DATA = Path(__file__).resolve().parent.parent / "sdk/src/cuda/cuda.txt"
# No wheel is older. Driver symbols up to here keep their rows, and NVML's count as always there.
OLDEST = (11, 7)
HEADERS = {"nvidia-cuda-runtime": "cuda.h", "nvidia-nvml-dev": "nvml.h"}

Release = tuple[int, int]


def release_of(text: str) -> Release:
    major, minor = text.split(".")
    return int(major), int(minor)


def header(package: str, release: Release) -> str | None:
    """The header's text, or None for a release that has no toolkit."""
    major, minor = release
    wheel = f"{package}-cu{major}" if major < 13 else package
    with tempfile.TemporaryDirectory() as folder:
        command = ["pip", "download", "-q", "--no-deps", "-d", folder, f"{wheel}=={major}.{minor}.*"]
        done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
        if "No matching distribution" in done.stderr:
            return None
        if done.returncode:
            sys.exit(done.stderr)
        with zipfile.ZipFile(next(Path(folder).iterdir())) as archive:
            name = next(n for n in archive.namelist() if n.endswith(f"/include/{HEADERS[package]}"))
            return archive.read(name).decode(errors="replace")


def declared(text: str) -> set[str]:
    """The names that a library exports: the declared ones, and what macros rename them to."""
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)
    names = set(re.findall(r"\b(?:CUDAAPI|DECLDIR)\b[\w\s*]*?\b((?:cu|nvml)[A-Z]\w+)\s*\(", text))
    renames = re.findall(r"#define\s+((?:cu|nvml)[A-Z]\w+)\s+(?:\w+\()?(\1_v\d)\b", text)
    return names | {new for _, new in renames}


def main() -> None:
    rows = DATA.read_text().splitlines()
    releases = [release_of(row.split()[1]) for row in rows if row.startswith("release ")]
    kept = [row for row in rows if not row.startswith("symbols ") or release_of(row.split()[1]) <= OLDEST]
    seen = {name for row in kept if row.startswith("symbols ") for name in row.split()[2:]}
    for release in (release for release in releases if release >= OLDEST):
        texts = [text for package in HEADERS if (text := header(package, release))]
        added = set().union(*map(declared, texts)) - seen
        seen |= added
        if release > OLDEST:
            lead = "symbols {}.{} ".format(*release)
            kept += textwrap.wrap(" ".join(sorted(added)), 120, initial_indent=lead, subsequent_indent=lead)
    DATA.write_text("\n".join(kept) + "\n")


if __name__ == "__main__":
    main()
