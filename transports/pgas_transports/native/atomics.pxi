# The part of raw.pyx that makes atomics.h callable.

cdef extern from "atomics.h" nogil:
    enum: PGAS_LOAD, PGAS_COMPARE_EXCHANGE
    size_t pgas_type_size(int)
    bint pgas_atomic_supported(int, int)
    uint64_t pgas_atomic_apply(void *, int, int, uint64_t, uint64_t)

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void *, int)

cdef extern from * nogil:
    """
    /* Each input is null, one element, or with `each` one for every word. None need be aligned. */
    #define PGAS_RUN(WORD, OP, TYPE)                                                       \\
        for (size_t at = 0; at < count * sizeof(WORD); at += sizeof(WORD)) {               \\
            WORD x = 0, wanted = 0, before;                                                \\
            if (operands) memcpy(&x, operands + at * each_operand, sizeof x);              \\
            if (expected) memcpy(&wanted, expected + at * each_expected, sizeof x);        \\
            before = pgas_atomic_apply(first + at, OP, TYPE, x, wanted);                   \\
            if (old) memcpy(old + at, &before, sizeof x);                                  \\
        }                                                                                  \\
        return
    /* With constants for the operation and type, the compiler leaves no switch in the loop. */
    #define PGAS_RUN_TYPE(WORD, TYPE)                                                      \\
        case TYPE:                                                                         \\
            switch (op) {                                                                  \\
            case PGAS_ADD: PGAS_RUN(WORD, PGAS_ADD, TYPE);                                 \\
            case PGAS_SUB: PGAS_RUN(WORD, PGAS_SUB, TYPE);                                 \\
            case PGAS_MUL: PGAS_RUN(WORD, PGAS_MUL, TYPE);                                 \\
            case PGAS_MIN: PGAS_RUN(WORD, PGAS_MIN, TYPE);                                 \\
            case PGAS_MAX: PGAS_RUN(WORD, PGAS_MAX, TYPE);                                 \\
            default: PGAS_RUN(WORD, op, TYPE); /* These are one instruction each. */       \\
            }

    __attribute__((flatten)) static void pgas_atomic_run(
        char *first, size_t count, int op, int type, const char *operands, bool each_operand,
        const char *expected, bool each_expected, char *old)
    {
        switch (type) {
        PGAS_RUN_TYPE(uint32_t, PGAS_INT32)
        PGAS_RUN_TYPE(uint32_t, PGAS_UINT32)
        PGAS_RUN_TYPE(uint32_t, PGAS_FLOAT32)
        PGAS_RUN_TYPE(uint64_t, PGAS_INT64)
        PGAS_RUN_TYPE(uint64_t, PGAS_UINT64)
        PGAS_RUN_TYPE(uint64_t, PGAS_FLOAT64)
        }
    }
    """
    void pgas_atomic_run(char *, size_t, int, int, const char *, bint, const char *, bint, char *)

cdef enum:
    AHEAD = 8  # An atomic waits for its cache line alone, unless the next ones are asked for.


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


cdef inline uint64_t read_bits(Block *block, Py_ssize_t i, Py_ssize_t size) noexcept:
    """Element `i`, or the only one, or 0. Buffers cut from a message need not be aligned."""
    cdef uint32_t narrow
    cdef uint64_t wide
    if not block.size:
        return 0
    cdef char *at = block.data + (0 if block.size == size else i * size)
    if size == 4:
        memcpy(&narrow, at, 4)
        return narrow
    memcpy(&wide, at, 8)
    return wide


cdef inline void write_bits(Block *block, Py_ssize_t i, Py_ssize_t size, uint64_t bits) noexcept:
    cdef uint32_t narrow = <uint32_t>bits
    if block.size and size == 4:
        memcpy(block.data + i * 4, &narrow, 4)
    elif block.size:
        memcpy(block.data + i * 8, &bits, 8)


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
        first, count, op, type_code, values.data if values.size else NULL, values.size > size,
        wanted.data if wanted.size else NULL, wanted.size > size,
        results.data if results.size else NULL,
    )


cpdef atomic_each(memory, Py_ssize_t op, Py_ssize_t type_code, offsets, operands, expected, old):
    cdef Block block, starts, values, wanted, results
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
        locate_word(&block, <int64_t>read_bits(&starts, i, 8), size)
    for i in range(count):
        if i + AHEAD < count:
            prefetch(block.data + read_bits(&starts, i + AHEAD, 8), 1)
        write_bits(&results, i, size, pgas_atomic_apply(
            block.data + read_bits(&starts, i, 8), op, type_code,
            read_bits(&values, i, size), read_bits(&wanted, i, size),
        ))
