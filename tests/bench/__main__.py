"""The benchmark's entry point. Its child processes cannot import this module, so it has no more."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))  # The references are those of the tests.
    from command import main

    sys.exit(main())
