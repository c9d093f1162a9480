#!/bin/bash
# Installs what a Debian 12 machine lacks to build and test Octile, and any further packages that
# the arguments name. Run it from the root of the repository. It does nothing if all is there.
set -euo pipefail

packages=(
  clang-22 cmake g++ git libgmock-dev libgtest-dev libmlir-22-dev libzstd-dev lld-22 llvm-22-dev
  llvm-22-tools mlir-22-tools ninja-build nlohmann-json3-dev python3-dev python3-venv zlib1g-dev
  "$@"
)

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "note: this is not Debian, so install the like of these yourself: ${packages[*]}" >&2
    return
  fi
  local missing=() as_root=()
  for package in "${packages[@]}"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update --quiet
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes --quiet --no-install-recommends "${missing[@]}"
}

unpack_wheel() {
  [[ -x .toolchain/venv/bin/pip ]] || python3 -m venv .toolchain/venv
  .toolchain/venv/bin/pip install --quiet --no-deps --upgrade --target .toolchain/wheels "$1"
}

# CUDA 12.8 is the first release that reads the compiler's PTX.
is_recent_ptxas() {
  [[ $("$1" --version 2>/dev/null) =~ release\ ([0-9]+)\.([0-9]+) ]] &&
    ((BASH_REMATCH[1] * 100 + BASH_REMATCH[2] >= 1208))
}

# Links a toolkit's assembler as .toolchain/bin/ptxas, or else the one in NVIDIA's wheel.
link_ptxas() {
  is_recent_ptxas .toolchain/bin/ptxas && return
  mkdir -p .toolchain/bin
  for ptxas in "$(command -v ptxas)" "${CUDA_HOME:-/usr/local/cuda}/bin/ptxas"; do
    if is_recent_ptxas "$ptxas"; then
      ln -sf "$ptxas" .toolchain/bin/ptxas
      return
    fi
  done
  echo "installing ptxas into .toolchain"
  unpack_wheel 'nvidia-cuda-nvcc==13.0.*'
  ln -sf ../wheels/nvidia/cu13/bin/ptxas .toolchain/bin/ptxas
}

install_packages
link_ptxas
[[ -d .toolchain/wheels/nanobind ]] || unpack_wheel 'nanobind==3.*'
