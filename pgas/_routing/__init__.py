"""Irregular communication: `route`, `rpc_many` and `DistMap`, on top of collectives and RPC."""
