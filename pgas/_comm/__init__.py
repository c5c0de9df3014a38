"""Endpoints, messages, serialisation, remote invocation, protocols and fences."""
