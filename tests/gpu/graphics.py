"""Prints what a container has of the driver, and which GPUs Vulkan, EGL and OpenCL find in it."""

import ctypes
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable


def vulkan() -> list[str]:
    loader = ctypes.CDLL("libvulkan.so.1")
    instance, count = ctypes.c_void_p(), ctypes.c_uint32(16)
    # VkInstanceCreateInfo: its type, and nothing else.
    if loader.vkCreateInstance((ctypes.c_uint64 * 8)(1), None, ctypes.byref(instance)):
        return []
    devices = (ctypes.c_void_p * 16)()
    loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices)
    names = []
    for device in devices[: count.value]:
        properties = ctypes.create_string_buffer(4096)
        loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(device), properties)
        names.append(properties.raw[20:].split(b"\0")[0].decode())
    return names


def egl() -> list[str]:
    loader = ctypes.CDLL("libEGL.so.1")
    loader.eglGetProcAddress.restype = ctypes.c_void_p
    loader.eglQueryString.restype = ctypes.c_char_p
    pointer, number = ctypes.c_void_p, ctypes.c_int
    query = ctypes.CFUNCTYPE(number, number, pointer, pointer)(loader.eglGetProcAddress(b"eglQueryDevicesEXT"))
    display_of = ctypes.CFUNCTYPE(pointer, number, pointer, pointer)(loader.eglGetProcAddress(b"eglGetPlatformDisplayEXT"))
    devices, count = (pointer * 16)(), number()
    query(16, devices, ctypes.byref(count))
    platform_device, vendor = 0x313F, 0x3053
    displays = [pointer(display_of(platform_device, device, None)) for device in devices[: count.value]]
    return [loader.eglQueryString(found, vendor).decode() for found in displays if loader.eglInitialize(found, None, None)]


def opencl() -> list[str]:
    loader = ctypes.CDLL("libOpenCL.so.1")
    platforms, count = (ctypes.c_void_p * 16)(), ctypes.c_uint32()
    loader.clGetPlatformIDs(16, platforms, ctypes.byref(count))
    names = []
    for platform in platforms[: count.value]:
        device, name = ctypes.c_void_p(), ctypes.create_string_buffer(256)
        type_gpu, device_name = ctypes.c_uint64(4), 0x102B
        if loader.clGetDeviceIDs(ctypes.c_void_p(platform), type_gpu, 1, ctypes.byref(device), None) == 0:
            loader.clGetDeviceInfo(device, device_name, ctypes.c_size_t(256), name, None)
            names.append(name.value.decode())
    return names


def inventory() -> list[str]:
    cache = subprocess.run(["ldconfig", "-p"], capture_output=True, text=True, check=True).stdout
    lines = [f"library {line.split()[0]}" for line in cache.splitlines()[1:] if "=>" in line]
    for folder in os.environ["PATH"].split(":"):
        names = os.listdir(folder) if os.path.isdir(folder) else []
        lines += [f"tool {name}" for name in names if name.startswith("nv") and shutil.which(name)]
    for folder, _, names in os.walk("/dev"):
        paths = [os.path.join(folder, name) for name in names]
        lines += [f"device {path}" for path in paths if stat.S_ISCHR(os.lstat(path).st_mode)]
    with open("/proc/driver/nvidia/params") as parameters:
        lines += [line.strip() for line in parameters if line.startswith("ModifyDeviceFiles")]
    return sorted(set(lines))


PARTS: dict[str, Callable[[], list[str]]] = {"vulkan": vulkan, "egl": egl, "opencl": opencl, "inventory": inventory}
found = PARTS[sys.argv[1]]()
print("\n".join(found) if sys.argv[1] == "inventory" else f"{sys.argv[1]} finds {len(found)}: {', '.join(found)}")
