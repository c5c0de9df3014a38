"""Ranks that stay: `Pool`, the `%%pgas` magic and `parallel_map`."""
