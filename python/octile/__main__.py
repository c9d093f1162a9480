"""Starts the `octile` command that the wheel carries."""

import os
import signal
import sys

from octile._core import _native, _ptxas


def main() -> None:
    # The command knows nothing of the assemblers that Python packages install.
    if assembler := _ptxas.find():
        os.environ["OCTILE_PTXAS"] = assembler
    program = _native.library_dir().parent / "bin" / "octile"
    # Python ignores this signal, and the command would inherit that and complain under `| head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execv(program, ["octile", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"octile: error: cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main()
