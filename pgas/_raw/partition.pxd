# partition.py says what each of these does.
cpdef list count(owners, Py_ssize_t n)
cpdef deal(owners, rows, parts)
cpdef collect(owners, parts, out)
