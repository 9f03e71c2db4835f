"""The measurements of bench/run: measure.py WORK DISK IMAGE real|fake"""
import glob
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

work, disk, image, driver = sys.argv[1:]
RUNS = int(os.environ.get("RUNS", 30))
rootfs, bundle, log = f"{work}/rootfs", f"{work}/bundle", f"{disk}/log/decisions.jsonl"
RUNC = ["runc", "--root", f"{work}/state"]


def timed(command, stdin=b""):
    """Milliseconds, and what the process and its children used."""
    with tempfile.TemporaryFile(dir=work) as given, tempfile.TemporaryFile(dir=work) as output:
        given.write(stdin)
        given.seek(0)
        files = [(os.POSIX_SPAWN_DUP2, file.fileno(), fd) for fd, file in enumerate((given, output, output))]
        program = shutil.which(command[0])
        # A start right after another skips a kernel grace period, which would favour the second.
        time.sleep(0.1)
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(program, command, os.environ, file_actions=files), 0)
        elapsed = (time.perf_counter() - start) * 1000
        output.seek(0)
        assert status == 0, (command, output.read())
    return elapsed, usage


def new_container(spec):
    """As an engine does, gives every container a new overlay, with nothing of it cached."""
    subprocess.run(["umount", "-l", rootfs], stderr=subprocess.DEVNULL)
    layer = tempfile.mkdtemp(dir=work)
    os.mkdir(f"{layer}/upper")
    os.mkdir(f"{layer}/work")
    options = f"lowerdir={image},upperdir={layer}/upper,workdir={layer}/work"
    subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, rootfs], check=True)
    shutil.copy(f"{work}/{spec}.json", f"{bundle}/config.json")


def create(runtime, spec):
    new_container(spec)
    elapsed, _ = timed([runtime, *RUNC[1:], "create", "--bundle", bundle, "bench"])
    subprocess.run([*RUNC, "delete", "--force", "bench"], check=True)
    return elapsed


def hook(spec, program=("cudagate", "hook")):
    """The hook by itself, on a stand-in for a container: a process in a new mount namespace."""
    new_container(spec)
    script = f"mount -t tmpfs tmpfs {rootfs}/dev; echo; exec sleep 60"
    os.makedirs(f"{rootfs}/dev", exist_ok=True)
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], stdout=subprocess.PIPE) as container:
        container.stdout.readline()
        result = timed(program, json.dumps({"id": "bench", "pid": container.pid, "bundle": bundle}).encode())
        container.kill()
    return result


def interleave(variants, runs=RUNS):
    for measure in variants.values():
        measure()
    samples = {name: [] for name in variants}
    for _ in range(runs):
        for name, measure in variants.items():
            samples[name].append(measure())
    return samples


def show(title, samples):
    print(f"\n{title:<44}  median   quartiles       added")
    base = statistics.median(next(iter(samples.values())))
    for index, (name, values) in enumerate(samples.items()):
        low, middle, high = statistics.quantiles(values, n=4)
        added = f"{middle - base:+8.1f}" if index else ""
        print(f"  {name:<42}{middle:8.1f}  {low:6.1f} -{high:6.1f} {added}")


def forget(kind):
    shutil.rmtree(f"{disk}/cache/{kind}", ignore_errors=True)


def evict():
    """Drops the files that the hook reads from the page cache, and no others."""
    for path in looked_at:
        fd = os.open(image + path, os.O_RDONLY)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(fd)


def records():
    with open(log) as lines:
        return [json.loads(line) for line in lines]


print(f"\nWith the {driver} driver. Milliseconds, {RUNS} interleaved runs of each.")
starts = {"plain runc": lambda: create("runc", "plain"),
          "cudagate-runtime": lambda: create("cudagate-runtime", "asks"),
          "cudagate as a prestart hook": lambda: create("runc", "hook")}
has_toolkit = os.path.exists(f"{work}/nvidia-cdi.json")
if has_toolkit:
    starts["NVIDIA's CDI file, made beforehand"] = lambda: create("runc", "nvidia-cdi")
    starts["nvidia-container-runtime"] = lambda: create("nvidia-container-runtime", "asks")
show("runc create, warm", interleave(starts))
if not has_toolkit:
    print("  (NVIDIA's toolkit needs a real GPU, and its programs on PATH.)")

show("The hook process", interleave({
    "/bin/true in its place": lambda: hook("idle-hook", ["true"])[0],
    "a container with no GPU": lambda: hook("idle-hook")[0],
    "a GPU container, warm": lambda: hook("hook")[0],
    "first sight of the image": lambda: forget("image") or hook("hook")[0],
}))
warm = records()[-2 * RUNS::2]
steps = ("setup", "probe", "inspect", "load", "policies", "apply")
print("  warm steps:", ", ".join(f"{s} {statistics.median(r['micros'][s] for r in warm) / 1000:.2f}" for s in steps))
# A spawned process starts with its parent's peak, so a small parent has to be in between.
peak = f"{work}/peak"
if shutil.which("time"):
    hook("hook", ["time", "-f", "%M", "-o", peak, "cudagate", "hook"])
    print(f"  peak memory: {int(open(peak).read()) / 1024:.1f} MB")
else:
    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"  peak memory: at most {hook('hook')[1].ru_maxrss / 1024:.1f} MB (this script's own is {own:.1f})")

facts = warm[-1]["input"]["image"]
frameworks = [framework for env in facts["python"] for framework in env["frameworks"]]
folders = {os.path.dirname(o["path"]) for f in frameworks for o in f["objects"]} | {d["path"] for d in facts["toolkit"]}
looked_at = [path[len(image):] for folder in folders for path in glob.glob(f"{image}{folder}/*.so*")
             if os.path.isfile(path) and not os.path.islink(path)]
os.sync()
forget("image")
evict()
elapsed, usage = hook("hook")
print(f"  first sight, libraries not in the page cache: {usage.ru_inblock / 2048:.1f} MB read, {elapsed:.0f} ms")
print("  frameworks found:", ", ".join(framework["name"] for framework in frameworks))

show("runc create, nothing probed yet", interleave({
    "plain runc": starts["plain runc"],
    "cudagate-runtime": lambda: forget("probe") or starts["cudagate-runtime"](),
}, max(RUNS // 3, 2)))
