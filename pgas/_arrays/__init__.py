"""Distributed arrays, built on the operations.

A `decomposition` says who owns what, and `blocks` adds the memory. `pieces` splits a `view` by
owner, and `one_sided` makes a transfer of each piece. `array` is the collective calls, which rest
on `agreement`, `halo` and its `neighbours`, `reduction` and `files`.
"""
