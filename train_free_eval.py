"""The same command as `invariscope run`."""

import sys

from invariscope.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
