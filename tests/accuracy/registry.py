"""A docker-registry of our own on loopback, and root filesystems pushed to it as images."""

import hashlib
import http.client
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

OCI = "application/vnd.oci.image"


@dataclass
class Registry:
    address: str
    scratch: Path

    def send(self, method: str, url: str, body: Iterable[bytes] | bytes = b"", kind: str = "application/octet-stream") -> str:
        """Returns the answer's location."""
        connection = http.client.HTTPConnection(self.address)
        connection.request(method, url, body, {"Content-Type": kind})
        answer = connection.getresponse()
        assert answer.status < 300, answer.read()
        return answer.getheader("Location", "")

    def upload(self, kind: str, chunks: Iterable[bytes]) -> dict[str, str | int]:
        digest, size = hashlib.sha256(), 0

        def counted() -> Iterator[bytes]:
            nonlocal size
            for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                yield chunk

        location = self.send("PATCH", self.send("POST", "/v2/image/blobs/uploads/"), counted())
        self.send("PUT", f"{location}&digest=sha256:{digest.hexdigest()}")
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest.hexdigest()}", "size": size}

    def layer(self, root: Path, compressed: bool = False) -> dict[str, str | int]:
        command = ["tar", "-b2048", *(["-I", "zstd -1 -T0"] if compressed else []), "-C", str(root), "-c", "."]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as tar:
            kind = "layer.v1.tar+zstd" if compressed else "layer.v1.tar"
            layer = self.upload(kind, iter(lambda: tar.stdout.read(1 << 20), b""))
        assert tar.returncode == 0
        return layer

    def tag(self, tag: str, layers: list[dict[str, str | int]]) -> str:
        """Nothing that reads these images checks `diff_ids`, so compressed layers stand for themselves there."""
        rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
        config = json.dumps({"architecture": "amd64", "os": "linux", "config": {}, "rootfs": rootfs}).encode()
        kind = f"{OCI}.manifest.v1+json"
        manifest = {"schemaVersion": 2, "mediaType": kind, "config": self.upload("config.v1+json", [config]), "layers": layers}
        self.send("PUT", f"/v2/image/manifests/{tag}", json.dumps(manifest).encode(), kind)
        return f"docker://{self.address}/image:{tag}"

    def empty(self) -> None:
        shutil.rmtree(self.scratch / "blobs" / "docker")


@contextmanager
def serve(parent: Path) -> Iterator[Registry]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        storage = {"filesystem": {"rootdirectory": f"{scratch}/blobs"}}
        config = Path(scratch, "registry.json")
        config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}))
        server = subprocess.Popen(["docker-registry", "serve", config], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            while True:
                assert server.poll() is None, "docker-registry ended"
                with socket.socket() as attempt:
                    if attempt.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield Registry(f"127.0.0.1:{port}", Path(scratch))
        finally:
            server.kill()
