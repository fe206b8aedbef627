"""The command line: flags to options, and printing."""

from invariscope.cli.parser import main, program

__all__ = ["main", "program"]
