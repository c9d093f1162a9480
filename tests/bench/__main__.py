"""The benchmark's entry point. A spawned child cannot import this module, so it holds no more."""

import sys

from supervisor import main

if __name__ == "__main__":
    sys.exit(main())
