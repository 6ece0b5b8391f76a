"""The `vkcuda` command. docs/command-line.md is its manual."""

from ._main import main

__all__ = ["main"]
