# scattered.py says what each of these does.

cpdef (Py_ssize_t, Py_ssize_t, Py_ssize_t) clip(part, Py_ssize_t length) except *
cpdef Py_ssize_t resolve(key, Py_ssize_t length, out) except -2
cpdef Py_ssize_t largest(numbers) except -2
cpdef Py_ssize_t number_at(numbers, Py_ssize_t i) except? -1
cpdef bint rises_by(numbers, Py_ssize_t gap) except -1
cpdef (Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t, bint) survey(
    starts, lengths, Py_ssize_t itemsize
) except *

cpdef grid(Py_ssize_t first, tuple shape, tuple strides)
cpdef expand(Py_ssize_t base, indices, Py_ssize_t step, Py_ssize_t run, Py_ssize_t itemsize)
cpdef expand_runs(starts, lengths, Py_ssize_t itemsize)

cpdef scatter(memory, Py_ssize_t base, indices, Py_ssize_t step, Py_ssize_t top, a)
cpdef gather(memory, Py_ssize_t base, indices, Py_ssize_t step, Py_ssize_t top, out)
cpdef store_runs(memory, starts, lengths, a)
cpdef load_runs(memory, starts, lengths, out)
