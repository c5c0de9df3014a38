"""The race checker of `--check`. Its rules are in docs/checking.md."""

from .checker import Checker

__all__ = ["Checker"]
