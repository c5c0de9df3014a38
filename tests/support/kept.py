"""A module whose attributes a test sets on the ranks of a pool, to find them in a later call."""
