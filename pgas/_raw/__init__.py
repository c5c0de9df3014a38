"""Primitives: what Python cannot say, or says slowly. They know no futures, ranks or messages.

Each module has two forms. The `.pyx` is used where it was compiled, and the `.py` otherwise.
"""
