"""Gets a compiler's product from the cache, or else from a child process.

A child keeps a crash in the compiler from ending this process, and lets threads compile at once.
"""

import json
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any, Literal

from octile._core import _cache, _native, _ptxas
from octile._core._compilation import Request

Product = Literal["plan", "manifest", "code", "candidates"]

_CHILD = (
    "import sys; sys.path.append(sys.argv[1]); from octile._core._compilation import serve; serve()"
)


class CompileError(ValueError):
    """The compiler refused a spec or a schedule. The message says where and why."""


class CompileWarning(UserWarning):
    """A kernel compiled, but will be slower than it should be."""


def _key(request: Request, product: Product, limit: int) -> str:
    version = _native.compiler().octile_compiler_version().decode()
    # A size tells releases of ptxas apart without running it, and survives a copy to another host.
    assemblers = _ptxas.candidates() if product == "code" else []
    sizes = [os.path.getsize(path) if os.path.exists(path) else None for path in assemblers]
    return json.dumps([version, "sm_90a", sizes, product, limit, request])


def _run_child(request: Request, product: Product, limit: int) -> bytes:
    job = {"request": request, "product": product, "limit": limit, "path": sys.path}
    child = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _CHILD, str(Path(__file__).parents[2])],
        input=json.dumps(job, default=str).encode(),
        capture_output=True,
        check=False,
    )
    if child.returncode:
        code = child.returncode
        cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        raise RuntimeError(
            f"the compiler crashed on {request.kernel or request.file_name} ({cause}). "
            "This is a bug in Octile.\n" + child.stderr.decode(errors="replace")[-2000:]
        )
    return child.stdout


def build(request: Request, product: Product, limit: int = 0) -> dict[str, Any]:
    """The parts of a product, by name. `limit` caps the number of candidates."""
    key = _key(request, product, limit)
    cached = _cache.read(key)
    contents = cached or _run_child(request, product, limit)
    parts: dict[str, Any] = json.loads(contents)
    if not parts["ok"]:
        raise CompileError(parts["diagnostics"].rstrip())
    if cached is None:
        _cache.write(key, contents)
    if parts["diagnostics"]:
        warnings.warn(parts["diagnostics"].rstrip(), CompileWarning, stacklevel=1)
    return parts
