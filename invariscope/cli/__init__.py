"""The command line: flags to options, and printing."""

from invariscope.cli.parser import main

__all__ = ["main"]
