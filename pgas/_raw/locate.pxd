# locate.py says what this does.
cpdef tuple locate(Py_ssize_t base, indices, Py_ssize_t step, cuts, halo)
