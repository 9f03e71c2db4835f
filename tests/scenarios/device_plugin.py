"""A device plugin with one GPU that many pods share. /run/fake/strategy says how it hands that over."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

FOLDER = "/var/lib/kubelet/device-plugins"


def field(number, value):
    value = value.encode() if isinstance(value, str) else value
    length = [len(value)] if len(value) < 128 else [len(value) & 127 | 128, len(value) >> 7]
    return bytes([number << 3 | 2, *length]) + value


def list_and_watch(_request, context):
    yield b"".join(field(1, field(1, f"share-{number}") + field(2, "Healthy")) for number in range(32))
    while context.is_active():
        time.sleep(1)


def allocate(_request, _context):
    def variable(value):
        return field(1, field(1, "NVIDIA_VISIBLE_DEVICES") + field(2, value))

    markers = "/var/run/nvidia-container-devices"
    answers = {
        "cdi": field(5, field(1, "nvidia.com/gpu=0")),
        "variable": variable("0"),
        "mounts": variable(markers) + field(2, field(1, f"{markers}/0") + field(2, "/dev/null")),
    }
    return field(1, answers[Path("/run/fake/strategy").read_text()])


server = grpc.server(ThreadPoolExecutor(4))
methods = {
    "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda _request, _context: b""),
    "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
    "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
server.add_insecure_port(f"unix:{FOLDER}/fake.sock")
server.start()
register = grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock", [("grpc.default_authority", "localhost")]).unary_unary("/v1beta1.Registration/Register")
register(field(1, "v1beta1") + field(2, "fake.sock") + field(3, "nvidia.com/gpu"), wait_for_ready=True)
while os.path.exists(f"{FOLDER}/fake.sock"):
    time.sleep(1)
