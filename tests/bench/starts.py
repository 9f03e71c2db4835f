"""What a start costs: warm, at first sight of an image, and with nothing probed."""
import os
import resource
import shutil
import statistics
import subprocess

from containers import create, disk, forget, hook, image, last_record, work
from samples import RUNS, compare

starts = {"plain runc": lambda: create("runc", "plain"),
          "cudagate-runtime": lambda: create("cudagate-runtime", "asks"),
          "cudagate as a prestart hook": lambda: create("runc", "hook")}
if os.path.exists(f"{work}/script.json"):
    starts["cudagate-runtime, by an entry script"] = lambda: create("cudagate-runtime", "script")
has_toolkit = os.path.exists(f"{work}/nvidia-cdi.json")
if has_toolkit:
    starts["NVIDIA's CDI file, made beforehand"] = lambda: create("runc", "nvidia-cdi")
    starts["nvidia-container-runtime"] = lambda: create("nvidia-container-runtime", "asks")
if os.environ.get("BASELINE"):
    starts["BASELINE, another cudagate-runtime"] = lambda: create(os.environ["BASELINE"], "asks")
compare("runc create, warm", starts, RUNS)
if not has_toolkit:
    print("  (NVIDIA's toolkit needs a real GPU, and its programs on PATH.)")

records = []


def warm():
    elapsed, _ = hook()
    records.append(last_record())
    return elapsed


compare("The hook process", {
    "/bin/true in its place": lambda: hook("idle-hook", ["true"])[0],
    "a container with no GPU": lambda: hook("idle-hook")[0],
    "a GPU container, warm": warm,
    "the same, with no decision cached": lambda: forget("private-decision") or hook()[0],
    "first sight of the image": lambda: forget("image") or hook()[0],
}, RUNS // 3)
steps = {step: statistics.median(record["micros"][step] for record in records) / 1000
         for step in ("setup", "probe", "inspect", "load", "policies", "apply")}
print("  warm steps:", ", ".join(f"{step} {time:.2f}" for step, time in steps.items()))

# A spawned process starts with its parent's peak, so a small parent has to be in between.
if shutil.which("time"):
    hook(program=["time", "-f", "%M", "-o", f"{work}/peak", "cudagate", "hook"])
    with open(f"{work}/peak") as peak:
        print(f"  peak memory: {int(peak.read()) / 1024:.1f} MB")
else:
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"  peak memory: at most {hook()[1].ru_maxrss / 1024:.1f} MB (this script's own is {own:.1f})")

# Only the image's own files are dropped from the page cache, which the machine shares.
facts = records[-1]["input"]["image"]
os.sync()
forget("image")
for path in subprocess.run(["find", image, "-xdev", "-type", "f", "-print0"], capture_output=True).stdout.split(b"\0")[:-1]:
    if not path.startswith(disk.encode()):
        file = os.open(path, os.O_RDONLY)
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(file)
elapsed, usage = hook()
print(f"  first sight, files not in the page cache: {usage.ru_inblock / 2048:.1f} MB read, {elapsed:.0f} ms")
print("  GPU code found:", ", ".join(component["name"] for component in facts["components"]))

compare("runc create, nothing probed yet", {
    "plain runc": starts["plain runc"],
    "cudagate-runtime": lambda: forget("probe") or starts["cudagate-runtime"](),
}, max(RUNS // 10, 2))
