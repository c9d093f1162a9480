"""Runs a kernel through `octile.compile` on torch tensors."""

import warnings

import torch

import octile
from language.simulator import RunError
from octile._core._layout import DTYPES


def run(path, kernel, fixed_sizes, buffers, device, hints=None):
    """Copies each buffer to the device with its padding, and back after the run."""
    hosts = {name: torch.from_numpy(buffer.memory) for name, buffer in buffers.items()}
    copies = {name: host.to(device, copy=True) for name, host in hosts.items()}
    inputs, outputs = [], []
    for name, buffer in buffers.items():
        if kernel.tensors[name].by_value:
            inputs.append((int if buffer.format == "i32" else float)(buffer.values()))
            continue
        strides = [stride // buffer.bits.itemsize for stride in buffer.bits.strides]
        tensor = copies[name].view(DTYPES[buffer.format]).as_strided(buffer.bits.shape, strides)
        (outputs if kernel.tensors[name].is_output else inputs).append(tensor)
    try:
        with warnings.catch_warnings():
            # A random program may well spill, or spell an index unlike its `where`.
            warnings.simplefilter("ignore", octile.CompileWarning)
            octile.compile(path, kernel.name, sizes=fixed_sizes, hints=hints)(*inputs, out=outputs)
        for name, host in hosts.items():
            host.copy_(copies[name])
    except (RuntimeError, ValueError) as error:
        raise RunError(str(error)) from None
