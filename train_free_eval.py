"""The same command as `invariscope run`."""

import sys

from invariscope.cli import program

if __name__ == "__main__":
    sys.exit(program("run"))
