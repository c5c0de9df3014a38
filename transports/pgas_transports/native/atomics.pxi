# The part of raw.pyx that makes atomics.h callable.

cdef extern from "atomics.h" nogil:
    enum: PGAS_LOAD, PGAS_COMPARE_EXCHANGE
    size_t pgas_type_size(int)
    bint pgas_atomic_supported(int, int)

cdef extern from "atomic_runs.h" nogil:
    ctypedef struct Input "pgas_input":
        const char *data
        bint each
    void pgas_atomic_run(char *, const char *, size_t, int, int, Input, Input, char *)


cdef inline char *locate_word(Block *block, Py_ssize_t offset, Py_ssize_t size) except NULL:
    cdef char *word = locate(block, offset, size)
    if <uintptr_t>word & (size - 1):
        raise ValueError(f"offset {offset} is not aligned to {size} bytes")
    return word


cpdef uint64_t load_acquire(memory, Py_ssize_t offset) except? 0xFFFFFFFFFFFFFFFF:
    cdef Block block
    cdef uint64_t value = 0
    pinned = pin(memory, &block, False)
    pgas_move(<char *>&value, locate_word(&block, offset, 8), 8)
    return value


cpdef store_release(memory, Py_ssize_t offset, uint64_t value):
    cdef Block block
    pinned = pin(memory, &block, True)
    pgas_move(locate_word(&block, offset, 8), <char *>&value, 8)


cpdef fence():
    pgas_fence()


cdef Py_ssize_t word_size(Py_ssize_t op, Py_ssize_t type_code) except -1:
    if op != <int>op or type_code != <int>type_code or not pgas_atomic_supported(op, type_code):
        raise ValueError(f"there is no atomic operation {op} on type {type_code}")
    return pgas_type_size(type_code)


cdef pin_input(str name, buffer, Block *block, bint needed, Py_ssize_t count, Py_ssize_t size):
    block.size = 0
    if needed != (buffer is not None):
        raise ValueError(f"this operation {'needs' if needed else 'takes no'} {name}")
    if needed:
        buffer = pin(buffer, block, False)
        if block.size != size and block.size != count * size:
            raise ValueError(
                f"{name} has {block.size} bytes, which is neither 1 nor {count} elements"
            )
    return buffer


cdef pin_old(old, Block *block, Py_ssize_t count, Py_ssize_t size):
    block.size = 0
    if old is not None:
        old = pin(old, block, True)
        if block.size != count * size:
            raise ValueError(f"old has {block.size} bytes, which is not {count} elements")
    return old


cdef inline Input input_of(Block *block, Py_ssize_t size) noexcept:
    cdef Input given
    given.data, given.each = block.data if block.size else NULL, block.size > size
    return given


cdef inline bint share(Block *a, Block *b) noexcept:
    return a.size and b.size and a.data < b.data + b.size and b.data < a.data + a.size


cdef protected(buffer, Block *block, Block *memory, Block *old):
    """Swaps an input for a copy if the call would write over it: checked offsets must stay so."""
    if share(block, memory) or share(block, old):
        return pin(PyBytes_FromStringAndSize(block.data, block.size), block, False)
    return buffer


cpdef atomic(
    memory, Py_ssize_t offset, Py_ssize_t count, Py_ssize_t op, Py_ssize_t type_code, operands,
    expected, old,
):
    cdef Block block, values, wanted, results
    cdef Py_ssize_t size = word_size(op, type_code)
    memory = pin(memory, &block, True)
    if not 0 <= count <= block.size:
        raise ValueError(f"{count} elements are outside a memory of {block.size} bytes")
    old = pin_old(old, &results, count, size)
    operands = pin_input("operands", operands, &values, op != PGAS_LOAD, count, size)
    expected = pin_input("expected", expected, &wanted, op == PGAS_COMPARE_EXCHANGE, count, size)
    cdef char *first = locate(&block, offset, count * size)
    if count:
        locate_word(&block, offset, size)
    pgas_atomic_run(
        first, NULL, count, op, type_code, input_of(&values, size), input_of(&wanted, size),
        results.data if results.size else NULL,
    )


cpdef atomic_each(memory, Py_ssize_t op, Py_ssize_t type_code, offsets, operands, expected, old):
    cdef Block block, starts, values, wanted, results
    cdef int64_t offset
    cdef Py_ssize_t i, size = word_size(op, type_code)
    memory, offsets = pin(memory, &block, True), pin(offsets, &starts, False)
    if starts.size % 8:
        raise ValueError(f"offsets has {starts.size} bytes, so it is not an array of int64")
    cdef Py_ssize_t count = starts.size // 8
    old = pin_old(old, &results, count, size)
    operands = pin_input("operands", operands, &values, op != PGAS_LOAD, count, size)
    expected = pin_input("expected", expected, &wanted, op == PGAS_COMPARE_EXCHANGE, count, size)
    offsets = protected(offsets, &starts, &block, &results)
    operands = protected(operands, &values, &block, &results)
    expected = protected(expected, &wanted, &block, &results)
    for i in range(count):
        memcpy(&offset, starts.data + 8 * i, 8)
        if not 0 <= offset <= block.size - size or <uintptr_t>(block.data + offset) & (size - 1):
            locate_word(&block, offset, size)
    pgas_atomic_run(
        block.data, starts.data, count, op, type_code, input_of(&values, size),
        input_of(&wanted, size), results.data if results.size else NULL,
    )
