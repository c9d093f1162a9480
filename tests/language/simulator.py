"""Compiles and simulates through the C API, in this process and without PyTorch."""

import json
import math
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from language import formats
from octile._core import _compiler, library_dir
from octile._core._compiler import Request

_ALIGNMENT = 16
# Every floating-point format reads these bytes as NaN.
_PADDING = 0xFF


class CompilerError(Exception):
    """The compiler's diagnostics, of whatever kind."""


class RunError(Exception):
    """A compiled kernel did not run properly."""


class Buffer:
    """A tensor in memory, with padded rows and more padding after the last."""

    def __init__(self, tensor, values):
        self.format = tensor.format
        dtype = np.dtype(formats.STORAGE[tensor.format])
        strides, size = [dtype.itemsize] * values.ndim, dtype.itemsize
        if values.ndim:
            size *= values.shape[tensor.major]
        size = math.ceil(max(size, 1) / _ALIGNMENT) * _ALIGNMENT
        for axis in reversed(range(values.ndim)):
            if axis != tensor.major:
                strides[axis], size = size, size * max(values.shape[axis], 1)
        memory = np.full(size + 2 * _ALIGNMENT, _PADDING, np.uint8)
        self.memory = memory[-memory.ctypes.data % _ALIGNMENT :][: size + _ALIGNMENT]
        self.bits = np.ndarray(values.shape, dtype, self.memory, strides=strides)
        self.bits[...] = formats.encode(tensor.format, values)
        code = formats.FORMATS.index(tensor.format)
        self.view = self.memory.ctypes.data, code, values.shape, strides

    def values(self):
        return formats.decode(self.format, self.bits.copy())

    def padding_is_intact(self):
        memory = self.memory.copy()
        bits = np.ndarray(self.bits.shape, self.bits.dtype, memory, strides=self.bits.strides)
        bits[...] = np.iinfo(bits.dtype).max
        return bool(np.all(memory == _PADDING))


def place(kernel, data):
    return {name: Buffer(tensor, np.asarray(data[name])) for name, tensor in kernel.tensors.items()}


def results(kernel, buffers):
    """The values of the outputs."""
    for name, buffer in buffers.items():
        if not buffer.padding_is_intact():
            raise RunError(f"the padding of {name} was written")
    return {name: buffers[name].values() for name, each in kernel.tensors.items() if each.is_output}


@contextmanager
def written(files):
    """A temporary folder with these files in it, for a spec to import."""
    with tempfile.TemporaryDirectory(prefix="octile-spec-") as folder:
        for name, text in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        yield Path(folder)


def command(*arguments):
    """Runs the `octile` command itself, as the package's entry point would first import PyTorch."""
    program = library_dir().parent / "bin" / "octile"
    return subprocess.run([program, *arguments], capture_output=True, text=True, check=False)


def _views(buffers):
    return [buffer.view for buffer in buffers.values()]


class Compiled:
    """A kernel that is lowered as far as the simulator needs."""

    def __init__(self, text, fixed_sizes, name=None, path="spec.oct", hints=None):
        """Imports are looked for beside `path`."""
        sizes, hints = (tuple(sorted(each.items())) for each in (fixed_sizes, hints or {}))
        self._compilation = _compiler.start(
            Request(text, str(path), name, sizes, hints), cache=False
        )
        manifest = self._compilation.manifest()
        if manifest is None:
            raise CompilerError(self._compilation.diagnostics())
        manifest = json.loads(manifest)
        self.tensor_names = [each["name"] for each in manifest["tensors"]]
        self.launches = [len(each["launches"]) for each in manifest["variants"]]

    def _call(self, function, *arguments):
        compilation = self._compilation
        earlier = len(compilation.diagnostics())
        if getattr(compilation, function)(*arguments) in (None, False):
            raise RunError(compilation.diagnostics()[earlier:].strip())

    def fill(self, buffers, seed):
        """Draws inputs as `octile run` does."""
        self._call("fill", _views(buffers), seed)

    def simulate(self, buffers, seed):
        # A few SMs send even a small problem round the persistent loop.
        sm_count = (0, 2, 4)[seed % 3]
        self._call("simulate", _views(buffers), seed, sm_count)

    def check(self, before, after, simulated):
        """Compares with the compiler's own reference, as `octile run` does."""
        self._call("check", _views(before), _views(after), simulated)
