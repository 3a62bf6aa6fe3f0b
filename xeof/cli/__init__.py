"""The `xeof` command."""

from xeof.cli.commands import main

__all__ = ["main"]
