"""fetch_speed.py CUDAGATE ROOT...: checks an image with those layers in a registry, beside copying and unpacking it."""

import os
import subprocess
import sys
import time
from pathlib import Path

from registry import serve


def measure(label, *command):
    os.sync()
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert os.waitstatus_to_exitcode(status) == 0, command
    print(f"{label}: {time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MB, {usage.ru_oublock / 2048:.0f} MB written")


binary, roots = sys.argv[1], [Path(root) for root in sys.argv[2:]]
with serve(roots[0].parent) as registry:
    scratch = registry.scratch
    layers = [registry.layer(root, compressed=True) for root in roots]
    name = registry.tag("first", layers)
    (scratch / "config.toml").write_text(f"cache-dir = '{scratch}/cache'")
    cudagate = [binary, "--config", scratch / "config.toml"]
    check = [*cudagate, "check", "--driver=595.45.04", "--gpu=h100"]
    measure("check", *check, name, "--", "sh")

    (scratch / "small").mkdir()
    (scratch / "small" / "version").write_text("2")
    measure("check of a new tag", *check, registry.tag("second", [*layers, registry.layer(scratch / "small")]), "--", "sh")
    subprocess.run([*cudagate, "index", name, "--output", scratch / "index"], check=True, stdout=subprocess.DEVNULL)
    print(f"the index: {(scratch / 'index').stat().st_size / 1e6:.2f} MB")

    measure("skopeo copy", "skopeo", "copy", "--src-tls-verify=false", name, f"dir:{scratch}/copy")
    (scratch / "root").mkdir()
    blobs = [scratch / "copy" / layer["digest"].removeprefix("sha256:") for layer in layers]
    measure("tar", "sh", "-ec", 'for blob; do tar -I zstd -C "$0" -xf "$blob"; done', scratch / "root", *blobs)
