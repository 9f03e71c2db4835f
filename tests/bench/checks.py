"""What `check` costs with indexes: one against one host, and twenty against a fleet."""
import gzip
import json
import os
import subprocess

from containers import disk, timed
from samples import RUNS, compare

INDEXES, HOSTS = 20, 1000
DRIVERS = ("470.256.02", "525.147.05", "535.183.06", "550.90.07", "560.35.03", "565.57.01", "570.133.20", "575.57.08",
           "580.95.05", "595.45.04")
GPUS = ("7.5", "8.0", "8.6", "8.9", "9.0")


def write_indexes() -> list[str]:
    """Copies of $INDEX that differ in a variable, so that none is answered from another's cache entry."""
    with gzip.open(os.environ.get("INDEX", f"{os.path.dirname(__file__)}/../fixtures/index-1.gz")) as file:
        index = json.load(file)
    config = index["image"]["config"]
    variables, config["Entrypoint"], config["Cmd"] = config.get("Env") or [], ["python3"], []
    paths = [f"{disk}/{number}.index" for number in range(INDEXES)]
    for path in paths:
        config["Env"] = [*variables, f"INDEX={path}"]
        with gzip.open(path, "wt", compresslevel=6) as file:
            file.write(json.dumps(index, separators=(",", ":")))
    return paths


def write_fleet() -> str:
    """This machine's probe, with each pairing of a driver and a GPU."""
    own = subprocess.run(["cudagate", "probe", "--json"], check=True, capture_output=True, text=True).stdout
    version = json.loads(own)["driver"]
    os.mkdir(f"{disk}/fleet")
    for number in range(HOSTS):
        host = json.loads(own.replace(version, DRIVERS[number % len(DRIVERS)]))
        host["hostname"] = f"node{number}"
        for gpu in host["gpus"]:
            gpu.update(uuid=f"GPU-{number:08}-0000-0000-0000-000000000000", compute_capability=GPUS[number // len(DRIVERS) % len(GPUS)])
        with open(f"{disk}/fleet/node{number}.json", "w") as file:
            json.dump(host, file)
    return f"{disk}/fleet"


def check(*arguments: str) -> float:
    return timed(["cudagate", "check", *arguments], statuses=(0, 1))[0]


indexes, fleet = write_indexes(), write_fleet()
matrix = json.loads(subprocess.run(["cudagate", "check", "--json", "--host", fleet, indexes[0]], capture_output=True).stdout)
print(f"\nEach index has {os.path.getsize(indexes[0]) / 1e6:.2f} MB, and the fleet {len(matrix['hosts'])} kinds of host.")
compare("check of an index against one host, warm", {
    "/bin/true": lambda: timed(["true"])[0],
    "cudagate check": lambda: check("--host", f"{fleet}/node48.json", indexes[0]),
}, RUNS // 3)
print(f"  {INDEXES} indexes against {HOSTS} hosts, at first: {check('--host', fleet, *indexes):.0f}")
compare(f"{INDEXES} indexes against {HOSTS} hosts, warm", {"cudagate check": lambda: check("--host", fleet, *indexes)}, 3)
