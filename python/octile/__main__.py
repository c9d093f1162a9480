"""Starts the `octile` command that the wheel carries."""

import os
import sys

from octile import _native, _ptxas


def main() -> None:
    # The command knows nothing of the assemblers that Python packages install.
    if assembler := _ptxas.find():
        os.environ["OCTILE_PTXAS"] = assembler
    program = _native.library_dir().parent / "bin" / "octile"
    os.execv(program, ["octile", *sys.argv[1:]])


if __name__ == "__main__":
    main()
