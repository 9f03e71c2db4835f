"""Stands in for NVIDIA's runtime: it adds the GPU after NRI has had its turn, and checks the declaration."""

import json
import os
import sys
from pathlib import Path

if "create" in sys.argv:
    path = Path(sys.argv[sys.argv.index("--bundle") + 1]) / "config.json"
    spec = json.loads(path.read_text())
    env = dict(entry.split("=", 1) for entry in spec["process"]["env"])
    if env.get("NVIDIA_VISIBLE_DEVICES") in ("0", "/var/run/nvidia-container-devices"):
        if "13.2" in env.get("NVIDIA_REQUIRE_CUDA", "") and "NVIDIA_DISABLE_REQUIRE" not in env:
            sys.exit("unsatisfied condition")
        for name, major, minor in [("nvidia0", 195, 0), ("nvidiactl", 195, 255), ("nvidia-uvm", 239, 0)]:
            numbers = {"type": "c", "major": major, "minor": minor}
            spec["linux"].setdefault("devices", []).append({"path": f"/dev/{name}", **numbers})
            spec["linux"]["resources"]["devices"].append({"allow": True, "access": "rwm", **numbers})
        path.write_text(json.dumps(spec))
os.execvp("runc", ["runc", *sys.argv[1:]])
