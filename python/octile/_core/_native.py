"""Loads the runtime and the compiler, and declares their C APIs."""

import ctypes
import functools
import os
from ctypes import (
    POINTER,
    c_bool,
    c_char,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

FORMATS = ("e4m3", "e5m2", "bf16", "f16", "f32", "i32", "e8m0", "e5m6", "i64")
MAX_RANK = 8
NO_DEPENDENT_LAUNCH = 1
INVALID_ARGUMENT, WRONG_FORMAT = 1, 2
STAGES = ("alg", "tile", "pipe", "sm90", "llvm", "ptx", "cubin")


class Tensor(ctypes.Structure):
    """An octile_tensor."""

    _fields_ = (
        ("data", c_void_p),
        ("format", c_int32),
        ("rank", c_int32),
        ("shape", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


class LaunchOptions(ctypes.Structure):
    """An octile_launch_options."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("flags", c_uint32),
        ("device", c_int32),
        ("max_sms", c_int32),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("sizes", POINTER(c_int64)),
    )


class DeviceInfo(ctypes.Structure):
    """An octile_device_info."""

    _fields_ = (
        ("struct_size", c_uint32),
        ("ordinal", c_int32),
        ("sm_count", c_int32),
        ("bandwidth", c_int32),
        ("name", c_char * 128),
    )


# Each function's result and then its parameters.
_RUNTIME: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "kernel_create": (c_int, c_char_p, c_char_p, c_char_p, c_size_t, c_void_p),
    "kernel_describe": (c_int, c_void_p, c_void_p, c_size_t, c_void_p),
    "kernel_workspace": (c_int, c_void_p, c_void_p, c_size_t, c_void_p, c_void_p),
    "kernel_launch": (c_int, c_void_p, c_char_p, c_size_t, c_char_p),
    "kernel_prepare": (c_int, c_void_p, c_int32),
    "device_query": (c_int, c_int32, c_void_p),
}
_COMPILER: dict[str, tuple[Any, ...]] = {
    "compiler_version": (c_char_p,),
    "options_create": (c_void_p,),
    "options_destroy": (None, c_void_p),
    "options_set_kernel": (None, c_void_p, c_char_p),
    "options_set_parameter": (None, c_void_p, c_char_p, c_char_p),
    "options_set_files": (None, c_void_p, c_void_p, c_void_p, c_size_t),
    "options_set_size": (None, c_void_p, c_char_p, c_int64),
    "options_set_hint": (None, c_void_p, c_char_p, c_int64),
    "options_set_sm_count": (None, c_void_p, c_int64),
    "options_set_bandwidth": (None, c_void_p, c_int64),
    "options_set_batch_invariant": (None, c_void_p, c_bool),
    "options_set_schedule": (None, c_void_p, c_char_p),
    "options_set_ptxas": (None, c_void_p, c_char_p),
    "compilation_create": (c_void_p, c_char_p, c_size_t, c_char_p, c_void_p),
    "compilation_destroy": (None, c_void_p),
    "compilation_diagnostics": (c_char_p, c_void_p),
    "compilation_kernels": (POINTER(c_char_p), c_void_p),
    "compilation_imports": (POINTER(c_char_p), c_void_p),
    "compilation_emit": (c_void_p, c_void_p, c_int, c_void_p),
    "compilation_manifest": (c_char_p, c_void_p),
    "compilation_signature": (c_char_p, c_void_p),
    "compilation_explain": (c_char_p, c_void_p),
    "compilation_plan": (c_char_p, c_void_p),
    "compilation_candidates": (POINTER(c_char_p), c_void_p, c_size_t),
    "compilation_fill": (c_bool, c_void_p, c_void_p, c_size_t, c_uint64),
    "compilation_simulate": (c_bool, c_void_p, c_void_p, c_size_t, c_uint64, c_int64),
    "compilation_check": (c_char_p, c_void_p, c_void_p, c_void_p, c_size_t),
    "compilation_check_simulated": (c_char_p, c_void_p, c_void_p, c_void_p, c_size_t),
}

_EXCEPTIONS = {INVALID_ARGUMENT: ValueError, WRONG_FORMAT: TypeError}


def library_dir() -> Path:
    """$OCTILE_LIBRARY_DIR, else the wheel's own folder, else the build folder of a checkout."""
    if chosen := os.environ.get("OCTILE_LIBRARY_DIR"):
        return Path(chosen).absolute()
    package = Path(__file__).absolute().parents[1]
    own = package / "lib"
    return own if own.is_dir() else package.parents[1] / "build" / "lib"


def _load(name: str, prototypes: dict[str, tuple[Any, ...]]) -> ctypes.CDLL:
    folder = library_dir()
    # A wheel has no symbolic links, so it may hold a library under its versioned name alone.
    path = min(folder.glob(f"{name}.so*"), default=None)
    if path is None:
        raise ImportError(
            f"{folder} has no {name}.so: install Octile's wheel, or set OCTILE_LIBRARY_DIR to the "
            "lib folder of a build"
        )
    library = ctypes.CDLL(str(path))
    for function_name, (result, *parameters) in prototypes.items():
        function = getattr(library, f"octile_{function_name}")
        function.restype, function.argtypes = result, parameters
    return library


@functools.cache
def runtime() -> ctypes.CDLL:
    return _load("liboctile_runtime", _RUNTIME)


@functools.cache
def compiler() -> ctypes.CDLL:
    return _load("liboctile", _COMPILER)


def check(status: int) -> None:
    """Raises the exception for a status that the runtime returned."""
    if status:
        message = runtime().octile_last_error().decode(errors="replace")
        raise _EXCEPTIONS.get(status, RuntimeError)(message)
