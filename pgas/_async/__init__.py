"""Futures, promises, completions, personas and waiting. Knows no ranks and no bytes."""
