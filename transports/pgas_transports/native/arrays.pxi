# The part of raw.pyx that looks at arrays and makes them.

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject *, cnp.dtype, int, cnp.npy_intp *, cnp.npy_intp *, void *, int, void *
    )
    bint PyDataType_REFCHK(cnp.dtype)

cdef extern from *:
    bint add_overflows "__builtin_add_overflow"(ptrdiff_t, ptrdiff_t, ptrdiff_t *)
    bint mul_overflows "__builtin_mul_overflow"(ptrdiff_t, ptrdiff_t, ptrdiff_t *)

cdef enum:
    MAX_AXES = 64

# Items at strides from `data`. They fill `nbytes` when packed, and lie from `low` up to `high`.
cdef struct Grid:
    char *data
    char *low
    char *high
    int ndim
    bint dense
    ptrdiff_t itemsize
    ptrdiff_t nbytes
    ptrdiff_t *shape
    ptrdiff_t *strides

cdef struct Axes:
    ptrdiff_t shape[MAX_AXES]
    ptrdiff_t strides[MAX_AXES]


cdef inline int require_array(a) except -1:
    return 0 if isinstance(a, cnp.ndarray) else refuse_type(a, "an array")


cdef inline cnp.ndarray as_array(a):
    require_array(a)
    return <cnp.ndarray>a


cdef inline Py_ssize_t count_of(cnp.ndarray a) noexcept:
    cdef Py_ssize_t count = 1
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(a)):
        count *= cnp.PyArray_DIM(a, axis)
    return count


cdef inline cnp.dtype as_dtype(dtype):
    # Each dtype has a class of its own, just below `dtype`: this saves a walk over its bases.
    if Py_TYPE(dtype).tp_base != <PyTypeObject *>cnp.dtype and not isinstance(dtype, cnp.dtype):
        refuse_type(dtype, "a dtype")
    return <cnp.dtype>dtype


cdef int refuse_type(found, str wanted) except -1:
    raise TypeError(f"{wanted} is needed, not {type(found).__name__}")


cdef inline cnp.dtype plain(cnp.dtype dtype):
    if PyDataType_REFCHK(dtype):
        raise ValueError("elements that refer to objects cannot be moved as bytes")
    return dtype


cdef pin(buffer, Block *block, bint writable):
    """Finds the bytes of a contiguous buffer. They stay there while the result is kept."""
    cdef Py_buffer *exported
    cdef bint readonly = True
    if type(buffer) is bytes:
        block.data, block.size = PyBytes_AS_STRING(buffer), PyBytes_GET_SIZE(buffer)
    elif is_array(buffer) and cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>buffer):
        plain((<cnp.ndarray>buffer).descr)
        block.data = cnp.PyArray_BYTES(<cnp.ndarray>buffer)
        block.size = count_of(<cnp.ndarray>buffer) * cnp.PyArray_ITEMSIZE(<cnp.ndarray>buffer)
        readonly = not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>buffer)
    else:
        buffer = PyMemoryView_FromObject(buffer)
        exported = PyMemoryView_GET_BUFFER(buffer)
        if not PyBuffer_IsContiguous(exported, b"C"):
            raise ValueError("the buffer is not contiguous")
        block.data, block.size, readonly = <char *>exported.buf, exported.len, exported.readonly
    if writable and readonly:
        raise BufferError("the buffer is read-only")
    if block.data == NULL:  # An empty buffer may have no address, which would read as an error.
        block.data = ""
    return buffer


cdef char *locate(Block *block, Py_ssize_t offset, Py_ssize_t nbytes) except NULL:
    """The address of `nbytes` at `offset`, if they lie in the block."""
    if offset < 0 or nbytes < 0 or offset > block.size - nbytes:
        raise ValueError(
            f"{nbytes} bytes at offset {offset} are outside a memory of {block.size} bytes"
        )
    return block.data + offset


cdef int measure(Grid *grid) except -1:
    """Works out the rest of a grid from its data, item size, shape and strides."""
    cdef ptrdiff_t length, reach, below = 0, above = grid.itemsize
    cdef ptrdiff_t *end
    cdef bint absurd = False
    cdef int axis
    grid.nbytes, grid.dense = grid.itemsize, True
    for axis in range(grid.ndim - 1, -1, -1):
        length = grid.shape[axis]
        if length != 1:
            grid.dense &= grid.strides[axis] == grid.nbytes
            absurd |= length < 0 or mul_overflows(grid.nbytes, length, &grid.nbytes)
            absurd |= length > 0 and mul_overflows(length - 1, grid.strides[axis], &reach)
            if length > 0:
                end = &below if reach < 0 else &above
                absurd |= add_overflows(end[0], reach, end)
    if absurd or add_overflows(above, ~below, &reach):
        raise ValueError("that shape and those strides are outside any memory")
    if not grid.nbytes:
        below, above, grid.dense = 0, 0, True
    grid.low, grid.high = grid.data + below, grid.data + above
    return 0


cdef inline int grid_of(Grid *grid, cnp.ndarray a) except -1:
    grid.data, grid.itemsize = cnp.PyArray_BYTES(a), cnp.PyArray_ITEMSIZE(a)
    grid.ndim = cnp.PyArray_NDIM(a)
    grid.shape = <ptrdiff_t *>cnp.PyArray_DIMS(a)
    grid.strides = <ptrdiff_t *>cnp.PyArray_STRIDES(a)
    return measure(grid)


cdef int read_axes(numbers, ptrdiff_t *axes) except -1:
    """Stores one number or a tuple of them, and gives how many there are."""
    cdef Py_ssize_t axis
    if not isinstance(numbers, tuple):
        axes[0] = <Py_ssize_t>numbers
        return 1
    if len(<tuple>numbers) > MAX_AXES:
        raise ValueError(f"an array cannot have {len(numbers)} axes")
    for axis in range(len(<tuple>numbers)):
        axes[axis] = <Py_ssize_t>(<tuple>numbers)[axis]
    return len(<tuple>numbers)


cdef int grid_in(
    Grid *grid, Axes *axes, Block *block, Py_ssize_t offset, shape, strides, Py_ssize_t itemsize
) except -1:
    """The grid with that shape and those strides, or dense without any, if it lies in `block`."""
    cdef int axis
    cdef ptrdiff_t stride = itemsize
    grid.data, grid.itemsize = locate(block, offset, 0), itemsize
    grid.ndim, grid.shape, grid.strides = read_axes(shape, axes.shape), axes.shape, axes.strides
    if strides is None:
        for axis in range(grid.ndim - 1, -1, -1):
            axes.strides[axis] = stride
            mul_overflows(stride, axes.shape[axis] or 1, &stride)  # `measure` reports that.
    elif read_axes(strides, axes.strides) != grid.ndim:
        raise ValueError(f"the strides {strides} do not go with the shape {shape}")
    measure(grid)
    locate(block, grid.low - block.data, grid.high - grid.low)
    return 0


cdef inline cnp.ndarray new_array(int ndim, ptrdiff_t *shape, cnp.dtype dtype):
    Py_INCREF(dtype)  # numpy takes it over.
    return <cnp.ndarray>PyArray_NewFromDescr(
        &PyArray_Type, dtype, ndim, <cnp.npy_intp *>shape, NULL, NULL, 0, NULL
    )


cpdef bint is_array(obj) noexcept:
    return Py_TYPE(obj) == &PyArray_Type


cpdef Py_ssize_t size(a) except -1:
    require_array(a)
    return count_of(<cnp.ndarray>a)


cpdef Py_ssize_t nbytes(a) except -1:
    require_array(a)
    return count_of(<cnp.ndarray>a) * cnp.PyArray_ITEMSIZE(<cnp.ndarray>a)


cpdef int ndim(a) except -1:
    return cnp.PyArray_NDIM(as_array(a))


cpdef dtype_of(a):
    return as_array(a).descr


cpdef tuple shape_of(a):
    if ndim(a) == 1:
        return (cnp.PyArray_DIM(<cnp.ndarray>a, 0),)
    return a.shape


cpdef bint has_shape(a, tuple shape) except -1:
    cdef int axis
    if ndim(a) != len(shape):
        return False
    for axis in range(len(shape)):
        if cnp.PyArray_DIM(<cnp.ndarray>a, axis) != <Py_ssize_t>shape[axis]:
            return False
    return True


cpdef bint is_dense(a) except -1:
    return cnp.PyArray_IS_C_CONTIGUOUS(as_array(a))


cpdef bint is_writable(a) except -1:
    return cnp.PyArray_ISWRITEABLE(as_array(a))


cdef inline bint meet(Grid *a, Grid *b) noexcept nogil:
    return a.nbytes and b.nbytes and a.low < b.high and b.low < a.high


cpdef bint overlap(a, b) except -1:
    cdef Grid first, second
    grid_of(&first, as_array(a))
    grid_of(&second, as_array(b))
    return meet(&first, &second)


cpdef Py_ssize_t itemsize(dtype) except -1:
    return as_dtype(dtype).itemsize


cpdef Py_UCS4 kind(dtype) except 0:
    return <unsigned char>as_dtype(dtype).kind


cpdef bint is_number(dtype) except -1:
    return cnp.PyTypeNum_ISNUMBER(as_dtype(dtype).type_num)


cpdef bint same_dtype(first, second) except -1:
    if first is second:
        return True
    if is_number(first) and is_number(second):
        return (
            (<cnp.dtype>first).kind == (<cnp.dtype>second).kind
            and (<cnp.dtype>first).itemsize == (<cnp.dtype>second).itemsize
            and cnp.PyArray_EquivTypes(<cnp.dtype>first, <cnp.dtype>second)
        )
    return first == second


cpdef bint casts_safely(source, dest) except -1:
    if is_number(source) and is_number(dest):
        return cnp.PyArray_CanCastSafely((<cnp.dtype>source).type_num, (<cnp.dtype>dest).type_num)
    return np.can_cast(source, dest, "safe")


cpdef empty(shape, dtype):
    cdef ptrdiff_t[MAX_AXES] lengths
    return new_array(read_axes(shape, lengths), lengths, as_dtype(dtype))


cpdef cast(a, dtype):
    cdef cnp.ndarray array = as_array(a)
    cdef cnp.ndarray result = new_array(
        cnp.PyArray_NDIM(array), <ptrdiff_t *>cnp.PyArray_DIMS(array), as_dtype(dtype)
    )
    if same_dtype(array.descr, result.descr) and not PyDataType_REFCHK(result.descr):
        pack(cnp.PyArray_BYTES(result), array)
    else:
        cnp.PyArray_CopyInto(result, array)
    return result


cpdef view(memory, Py_ssize_t offset, shape, tuple strides, dtype):
    cdef Block block
    cdef Grid grid
    cdef Axes axes
    owner = pin(memory, &block, True)
    grid_in(&grid, &axes, &block, offset, shape, strides, plain(as_dtype(dtype)).itemsize)
    Py_INCREF(dtype)
    result = PyArray_NewFromDescr(
        &PyArray_Type, <cnp.dtype>dtype, grid.ndim, <cnp.npy_intp *>grid.shape,
        <cnp.npy_intp *>grid.strides, grid.data, cnp.NPY_ARRAY_WRITEABLE, NULL,
    )
    cnp.set_array_base(<cnp.ndarray>result, owner)
    return result


cpdef broadcast(a, tuple shape):
    cdef Axes axes
    cdef cnp.ndarray array = as_array(a)
    cdef int axis, place, count = read_axes(shape, axes.shape)
    for place in range(count):
        axes.strides[place] = 0
    for axis in range(cnp.PyArray_NDIM(array)):
        place = axis + count - cnp.PyArray_NDIM(array)
        if cnp.PyArray_DIM(array, axis) != 1:
            if place < 0 or cnp.PyArray_DIM(array, axis) != axes.shape[place]:
                return None
            axes.strides[place] = cnp.PyArray_STRIDE(array, axis)
    Py_INCREF(array.descr)
    result = PyArray_NewFromDescr(
        &PyArray_Type, array.descr, count, <cnp.npy_intp *>axes.shape,
        <cnp.npy_intp *>axes.strides, cnp.PyArray_DATA(array), 0, NULL,
    )
    cnp.set_array_base(<cnp.ndarray>result, array)
    return result


cdef bint put_integer(char *to, int64_t n, char kind, Py_ssize_t size) noexcept:
    cdef int bits = 1 if kind == b"b" else 8 * size - (kind == b"i")
    if (n < 0 and kind != b"i") or (bits < 63 and (~n if n < 0 else n) >> bits):
        return False
    if size == 8:
        (<uint64_t *>to)[0] = n
    elif size == 4:
        (<uint32_t *>to)[0] = <uint32_t>n
    elif size == 2:
        (<uint16_t *>to)[0] = <uint16_t>n
    else:
        (<uint8_t *>to)[0] = <uint8_t>n
    return True


cdef bint put_real(char *to, double x, Py_ssize_t size) noexcept:
    if size == 8:
        (<double *>to)[0] = x
    elif size == 4 and (fabs(x) <= FLT_MAX or not isfinite(x)):
        (<float *>to)[0] = <float>x
    else:
        return False
    return True


cdef bint put_number(char *to, value, cnp.dtype dtype) except -1:
    """Stores `value` as an aligned element of a native number type, if it plainly fits."""
    cdef Py_ssize_t size = dtype.itemsize
    cdef double real, imag = 0
    cdef int64_t n
    cdef int overflow
    cls = type(value)
    if <PyTypeObject *>cls == dtype.typeobj:
        cnp.PyArray_ScalarAsCtype(value, to)
        return True
    if cls is float or cls is float64 or cls is float32:
        real = value
    elif cls is int or cls is bool or (isinstance(value, integer) and cls is not timedelta64):
        n = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            return False
        if not (dtype.kind == b"f" or dtype.kind == b"c"):
            return put_integer(to, n, dtype.kind, size)
        if not -(<int64_t>1 << 53) <= n <= <int64_t>1 << 53:  # It would be rounded twice.
            return False
        real = n
    elif cls is complex and dtype.kind == b"c":
        real, imag = (<complex>value).real, (<complex>value).imag
    else:
        return False
    if dtype.kind == b"c":
        return put_real(to, real, size // 2) and put_real(to + size // 2, imag, size // 2)
    return dtype.kind == b"f" and put_real(to, real, size)


cdef object integer = np.integer, timedelta64 = np.timedelta64
cdef object float32 = np.float32, float64 = np.float64


cdef inline bint is_native_number(dtype) except -1:
    return is_number(dtype) and cnp.PyArray_IsNativeByteOrder((<cnp.dtype>dtype).byteorder)


cpdef exact(value, dtype):
    cdef long double[2] number = [0, 0]
    if not (is_native_number(dtype) and put_number(<char *>number, value, <cnp.dtype>dtype)):
        return None
    cdef cnp.ndarray result = new_array(0, NULL, <cnp.dtype>dtype)
    memcpy(cnp.PyArray_BYTES(result), number, cnp.PyArray_ITEMSIZE(result))
    return result


cpdef exact_list(values, dtype):
    if not (type(values) is list or type(values) is tuple) or not is_native_number(dtype):
        return None
    cdef ptrdiff_t i, count = len(values)
    cdef cnp.ndarray result = new_array(1, &count, <cnp.dtype>dtype)
    for i in range(count):
        if not put_number(<char *>cnp.PyArray_GETPTR1(result, i), values[i], <cnp.dtype>dtype):
            return None
    return result
