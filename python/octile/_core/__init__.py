"""The compiler's client, the launcher, layouts and settings."""

import os
from pathlib import Path


def library_dir() -> Path:
    """$OCTILE_LIBRARY_DIR, else the wheel's own folder, else the build folder of a checkout."""
    if chosen := os.environ.get("OCTILE_LIBRARY_DIR"):
        return Path(chosen).absolute()
    package = Path(__file__).absolute().parents[1]
    own = package / "lib"
    return own if own.is_dir() else package.parents[1] / "build" / "lib"


if not (library_dir() / "_native.abi3.so").exists():
    raise ImportError(
        f"{library_dir()} has no _native.abi3.so: install Octile's wheel, or set "
        "OCTILE_LIBRARY_DIR to the lib folder of a build"
    )
# The extension lies beside the two libraries that it links.
__path__.append(str(library_dir()))
