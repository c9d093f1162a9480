"""Configures lit. Run it as build/bin/octile-lit, which says where the build is."""

# lit defines `config` and `lit_config` before it runs this file.
# ruff: noqa: F821

import os
import shutil
import subprocess
import sys

import lit.formats

lit_config.load_config(config, lit_config.params["site"])

config.name = "octile"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".oct", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = os.path.join(config.build_dir, "tests", "lit")

# octile, octile-opt, FileCheck, not and split-file are called by name.
path = os.pathsep.join(
    [os.path.join(config.build_dir, "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
config.environment["PATH"] = path
for name in ("CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "OCTILE_PTXAS"):
    if name in os.environ:
        config.environment[name] = os.environ[name]

config.environment["OCTILE_CACHE_DIR"] = os.path.join(config.test_exec_root, "cache")

# The mock driver runs no code. $OCTILE_MOCK_CAPABILITY sets the compute capability of its GPU.
mock = "env LD_LIBRARY_PATH=" + os.path.join(config.build_dir, "tests", "mock")

config.substitutions += [
    ("%exits", os.path.join(config.test_source_root, "cli", "Inputs", "exits.sh")),
    ("%with_mock_gpu", mock),
    ("%without_gpu", mock + " OCTILE_MOCK_CAPABILITY=0"),
    ("%examples", os.path.join(config.source_dir, "examples")),
    ("%root", config.source_dir),
    ("%build", config.build_dir),
    ("%cmake", config.cmake),
    ("%cxx", config.cxx),
    ("%python", sys.executable),
]


def has_hopper() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True).stdout.startswith("9.0")


if shutil.which(os.environ.get("OCTILE_PTXAS", "ptxas"), path=path):
    config.available_features.add("ptxas")
if shutil.which("nvcc"):
    config.available_features.add("cuda")
if has_hopper():
    config.available_features.add("gpu")
