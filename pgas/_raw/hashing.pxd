# hashing.py says what each of these does.
cpdef owners(keys, Py_ssize_t n)
cpdef find(slots, stored, keys)
cpdef insert(slots, stored, Py_ssize_t count, keys)
cpdef rebuild(slots, stored, Py_ssize_t count)
