#!/bin/bash
# Usage: tools/dev/wheel.sh BUILD DESTINATION
# Packs the binaries of a build folder and the Python package into a wheel. The `python` on the PATH
# must have what tools/dev/wheel-requirements.txt lists.
set -euo pipefail

untagged=$(mktemp --directory)
trap 'rm -rf "$untagged"' EXIT

OCTILE_PREBUILT=$(realpath "$1") python -m pip wheel --quiet --no-deps --no-build-isolation \
  --wheel-dir "$untagged" "$(dirname "$0")/../.."
# auditwheel names the oldest manylinux that has every symbol that the binaries use.
python -m auditwheel repair --wheel-dir "$2" "$untagged"/*.whl
