"""The address space, the heap, and the pointers and views that name parts of it."""
