"""Starts the `octile` command that the wheel carries."""

import os
import signal
import sys


def main() -> None:
    try:
        from octile._core import library_dir
    except ImportError as error:
        sys.exit(f"octile: error: {error}")
    # The command looks among these packages for an assembler.
    os.environ["OCTILE_PYTHON_PATH"] = os.pathsep.join(sys.path)
    program = library_dir().parent / "bin" / "octile"
    # Python ignores this signal, and the command would inherit that and complain under `| head`.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execv(program, ["octile", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"octile: error: cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main()
