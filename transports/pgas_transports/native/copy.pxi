# The part of raw.pyx that copies.

cdef extern from "copy.h" nogil:
    void pgas_move(char *, const char *, size_t)
    void pgas_copy_strided(
        char *, const ptrdiff_t *, const char *, const ptrdiff_t *, const ptrdiff_t *, int, size_t,
        size_t,
    )

cdef extern from "atomics.h" nogil:
    void pgas_fence()
    void pgas_release()
    void pgas_acquire()

cdef enum:
    BRIEF_COPY = 64 * 1024  # A longer one lets other threads run.


cdef inline void move(char *to, const char *source, Py_ssize_t nbytes) noexcept:
    if nbytes <= BRIEF_COPY:
        pgas_move(to, source, nbytes)
    else:
        with nogil:
            pgas_move(to, source, nbytes)


cdef inline void span(Grid *grid, char *data, ptrdiff_t nbytes) noexcept:
    grid.data, grid.low, grid.high = data, data, data + nbytes
    grid.nbytes, grid.dense = nbytes, True


cdef bint same_shape(Grid *a, Grid *b) noexcept:
    cdef int axis
    if a.ndim != b.ndim:
        return False
    for axis in range(a.ndim):
        if a.shape[axis] != b.shape[axis]:
            return False
    return True


cdef int transfer(Grid *to, Grid *source) except -1:
    """Copies the items of one grid to another of as many, in C order, as if read first."""
    cdef Grid packed
    if to.dense and source.dense:
        move(to.data, source.data, to.nbytes)
    elif meet(to, source) or not (to.dense or source.dense or same_shape(to, source)):
        scratch = PyBytes_FromStringAndSize(NULL, to.nbytes)
        span(&packed, PyBytes_AS_STRING(scratch), to.nbytes)
        transfer(&packed, source)
        transfer(to, &packed)
    elif to.nbytes <= BRIEF_COPY:
        walk(to, source)
    else:
        with nogil:
            walk(to, source)
    return 0


cdef void walk(Grid *to, Grid *source) noexcept nogil:
    """Copies between grids that are apart, if one is dense or both have one shape."""
    cdef Grid *shaped = source if to.dense else to
    cdef ptrdiff_t[MAX_AXES] shape, to_strides, from_strides
    cdef ptrdiff_t length, to_step, from_step, row = shaped.itemsize, packed = shaped.itemsize
    cdef int axis, first = MAX_AXES
    for axis in range(shaped.ndim - 1, -1, -1):
        length = shaped.shape[axis]
        to_step = packed if to.dense else to.strides[axis]
        from_step = packed if source.dense else source.strides[axis]
        packed *= length
        if first == MAX_AXES and to_step == row and from_step == row:
            row *= length  # Axes at the end that are dense on both sides make one larger item.
        elif length != 1:
            first -= 1
            shape[first], to_strides[first], from_strides[first] = length, to_step, from_step
    pgas_copy_strided(
        to.data, &to_strides[first], source.data, &from_strides[first], &shape[first],
        MAX_AXES - first, row, to.nbytes,
    )


cdef int pack(char *to, cnp.ndarray a) except -1:
    cdef Grid packed, items
    plain(a.descr)
    grid_of(&items, a)
    span(&packed, to, items.nbytes)
    return transfer(&packed, &items)


cdef int writable_grid(Grid *grid, cnp.ndarray out) except -1:
    if not cnp.PyArray_ISWRITEABLE(out):
        raise ValueError("the array to fill is read-only")
    plain(out.descr)
    return grid_of(grid, out)


cdef int check_sizes(Py_ssize_t to, Py_ssize_t source) except -1:
    if to != source:
        raise ValueError(f"cannot copy {source} bytes to {to}")
    return 0


cpdef store(memory, Py_ssize_t offset, a):
    cdef Block block
    pinned = pin(memory, &block, True)
    cdef char *to = locate(&block, offset, nbytes(a))
    pgas_release()
    pack(to, <cnp.ndarray>a)
    pgas_fence()


cpdef load(memory, Py_ssize_t offset, out):
    cdef Block block
    cdef Grid packed, items
    pinned = pin(memory, &block, False)
    writable_grid(&items, as_array(out))
    span(&packed, locate(&block, offset, items.nbytes), items.nbytes)
    transfer(&items, &packed)
    pgas_acquire()


cpdef store_strided(memory, Py_ssize_t offset, tuple shape, tuple strides, a):
    cdef Block block
    cdef Grid there, here
    cdef Axes axes
    pinned = pin(memory, &block, True)
    plain(as_array(a).descr)
    grid_of(&here, <cnp.ndarray>a)
    grid_in(&there, &axes, &block, offset, shape, strides, here.itemsize)
    check_sizes(there.nbytes, here.nbytes)
    pgas_release()
    transfer(&there, &here)
    pgas_fence()


cpdef load_strided(memory, Py_ssize_t offset, tuple shape, tuple strides, out):
    cdef Block block
    cdef Grid there, here
    cdef Axes axes
    pinned = pin(memory, &block, False)
    writable_grid(&here, as_array(out))
    grid_in(&there, &axes, &block, offset, shape, strides, here.itemsize)
    check_sizes(here.nbytes, there.nbytes)
    transfer(&here, &there)
    pgas_acquire()


cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void *, cnp.dtype, PyObject *)


cpdef element(memory, Py_ssize_t offset, dtype):
    cdef Block block
    cdef long double[2] number
    if not is_native_number(dtype):
        return array_from(memory, offset, (), dtype)[()]
    cdef Py_ssize_t size = (<cnp.dtype>dtype).itemsize
    pinned = pin(memory, &block, False)
    pgas_move(<char *>number, locate(&block, offset, size), size)
    pgas_acquire()
    return PyArray_Scalar(number, <cnp.dtype>dtype, NULL)


cpdef copy(dest, source):
    cdef Block to, block
    pinned_dest, pinned = pin(dest, &to, True), pin(source, &block, False)
    check_sizes(to.size, block.size)
    move(to.data, block.data, to.size)


cdef inline bytes extended(bytes head, Py_ssize_t nbytes):
    cdef bytes whole = PyBytes_FromStringAndSize(NULL, len(head) + nbytes)
    memcpy(PyBytes_AS_STRING(whole), PyBytes_AS_STRING(head), len(head))
    return whole


cpdef bytes joined(bytes head, a):
    cdef bytes whole = extended(head, nbytes(a))
    pack(PyBytes_AS_STRING(whole) + len(head), <cnp.ndarray>a)
    return whole


cpdef bytes read_bytes(bytes head, memory, Py_ssize_t offset, Py_ssize_t nbytes):
    cdef Block block
    pinned = pin(memory, &block, False)
    cdef char *source = locate(&block, offset, nbytes)
    cdef bytes whole = extended(head, nbytes)
    move(PyBytes_AS_STRING(whole) + len(head), source, nbytes)
    pgas_acquire()
    return whole


cpdef write_bytes(memory, Py_ssize_t offset, data, Py_ssize_t start):
    cdef Block block, message
    pinned, pinned_data = pin(memory, &block, True), pin(data, &message, False)
    cdef char *source = locate(&message, start, 0)
    cdef char *to = locate(&block, offset, message.size - start)
    pgas_release()
    move(to, source, message.size - start)
    pgas_fence()


cpdef fill(out, data, Py_ssize_t start):
    load(data, start, out)


cpdef scalar_from(data, Py_ssize_t start, dtype):
    return element(data, start, dtype)


cpdef array_from(data, Py_ssize_t start, shape, dtype):
    result = empty(shape, dtype)
    load(data, start, result)
    return result
