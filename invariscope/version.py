"""The release's number. It changes with every release, and every saved run records it."""

VERSION = "0.3.0"
