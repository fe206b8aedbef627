"""`python -m invariscope`."""

import sys

from invariscope.cli import main

if __name__ == "__main__":
    sys.exit(main())
