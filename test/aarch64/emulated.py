"""A pytest plugin that sends every kernel call to the aarch64 build, under qemu-user, for scripts/test-arm.

Python and torch stay native, so the ordinary tests and their references run at their usual speed.
"""

import ctypes
import struct
import subprocess
import threading

import numpy as np
import pytest

from wam_ros.core import native

MOST = 40  # as in server.c
SYSROOT = "/usr/aarch64-linux-gnu"


def memory_of(array):
    """The address and size of the memory behind an array or tensor, and the address of its first element."""
    if isinstance(array, np.ndarray):
        return (array.ctypes.data, array.nbytes), array.ctypes.data
    storage = array.untyped_storage()
    return (storage.data_ptr(), storage.nbytes()), array.data_ptr()


class Emulator:
    def __init__(self, build):
        command = ["qemu-aarch64", "-L", SYSROOT, f"{build}/server", f"{build}/libwam_kernels_baseline.so"]
        self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.calls, self._lock = 0, threading.Lock()

    def call(self, name, kinds, arguments):
        reals, values, buffer_of, buffers = [], [], [], {}
        for kind, argument in zip(kinds, arguments, strict=True):
            if kind == "double":
                reals.append(argument)
            elif kind == "float":  # in the low half of a double's register
                reals += struct.unpack("d", struct.pack("f4x", argument))
            elif argument is None or kind != "pointer":
                values.append(int(argument or 0))
                buffer_of.append(-1)
            else:
                buffer, first = memory_of(argument)
                values.append(first - buffer[0])
                buffer_of.append(buffers.setdefault(buffer, len(buffers)))
        fields = (
            (reals, 8, 0),
            ([size for _, size in buffers], MOST, 0),
            (values, MOST, 0),
            (buffer_of, MOST, -1),
        )
        numbers = [number for given, length, fill in fields for number in [*given, *[fill] * length][:length]]
        before = [ctypes.string_at(*buffer) for buffer in buffers]
        with self._lock:
            self.server.stdin.write(
                struct.pack(f"64s8d{3 * MOST}q", f"wam_{name}".encode(), *numbers) + b"".join(before)
            )
            self.server.stdin.flush()
            for (address, size), old in zip(buffers, before, strict=True):
                new = self.server.stdout.read(size)
                assert len(new) == size, f"{name} crashed"
                if new != old:
                    ctypes.memmove(address, new, size)
            self.calls += 1


def pytest_addoption(parser):
    parser.addoption("--aarch64-build", required=True, help="the folder of the server and the kernels")


def pytest_configure(config):
    emulator, patch = Emulator(config.getoption("aarch64_build")), pytest.MonkeyPatch()

    def function(variant, name):
        kinds = ["pointer" if each.pointer else each.kind for each in native.prototypes(variant)[name][1]]
        return lambda *arguments: emulator.call(name, kinds, arguments), lambda *given: given, len(kinds)

    patch.setattr(native, "_function", function)
    patch.setattr(native, "supported_instructions", lambda: ["baseline"])
    config.add_cleanup(emulator.server.communicate)
    config.add_cleanup(lambda: print(f"{emulator.calls} kernel calls ran on aarch64"))
