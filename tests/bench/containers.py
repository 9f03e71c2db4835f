"""Makes containers and times one start. bench/run has set the scene, and says where in the environment."""
import json
import os
import shutil
import subprocess
import tempfile
import time

work, disk, image = (os.environ[name] for name in ("WORK", "DISK", "IMAGE"))
rootfs, bundle, log = f"{work}/rootfs", f"{work}/bundle", f"{disk}/log/decisions.jsonl"
STATE = ["--root", f"{work}/state"]


def timed(command, stdin=b"", statuses=(0,)):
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
        assert os.waitstatus_to_exitcode(status) in statuses, (command, output.read())
    return elapsed, usage


def mount_root(lower=image):
    """As an engine does, gives a container a new overlay with nothing cached. Returns its upper folder."""
    subprocess.run(["umount", "-l", rootfs], stderr=subprocess.DEVNULL)
    layer = tempfile.mkdtemp(dir=work)
    os.mkdir(f"{layer}/upper")
    os.mkdir(f"{layer}/work")
    options = f"lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work"
    subprocess.run(["mount", "-t", "overlay", "overlay", "-o", options, rootfs], check=True)
    return f"{layer}/upper"


def create(runtime, spec):
    mount_root()
    shutil.copy(f"{work}/{spec}.json", f"{bundle}/config.json")
    elapsed, _ = timed([runtime, *STATE, "create", "--bundle", bundle, "bench"])
    subprocess.run(["runc", *STATE, "delete", "--force", "bench"], check=True)
    return elapsed


def hook(spec="hook", program=("cudagate", "hook"), lower=image):
    """The hook by itself, on a stand-in for a container: a process in a new mount namespace."""
    mount_root(lower)
    shutil.copy(f"{work}/{spec}.json", f"{bundle}/config.json")
    script = f"mount -t tmpfs tmpfs {rootfs}/dev; echo; exec sleep 60"
    os.makedirs(f"{rootfs}/dev", exist_ok=True)
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], stdout=subprocess.PIPE) as container:
        container.stdout.readline()
        try:
            return timed(program, json.dumps({"id": "bench", "pid": container.pid, "bundle": bundle}).encode())
        finally:
            container.kill()


def forget(kind):
    for folder in ("image", "layer", "study", "listing", "private-decision") if kind == "image" else (kind,):
        shutil.rmtree(f"{disk}/cache/{folder}", ignore_errors=True)


def last_record():
    return json.loads(subprocess.run(["tail", "-n", "1", log], check=True, capture_output=True).stdout)
