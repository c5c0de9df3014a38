# cython: cdivision=True, binding=False
"""The compiled form of `hashing.py`.

A slot holds a position plus one in the bits that number the slots, and the key's hash in the bits
above them. So a probe seldom reads a stored key that is not the one it wants.
"""

cimport numpy as cnp
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

cnp.import_array()

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *) noexcept

cdef enum:
    BLOCK = 64  # Keys whose cache misses overlap.

# Keys of one word are compared and copied inline, and the rest by a call.
ctypedef fused Key:
    uint32_t
    uint64_t
    char

cdef struct Index:
    uint32_t *slots
    uint32_t mask
    char *stored
    Py_ssize_t size, count

cdef struct Outcome:
    Py_ssize_t *added
    Py_ssize_t *others
    Py_ssize_t *positions


cdef inline uint64_t _mix(uint64_t x) noexcept:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ x >> 27) * 0x94D049BB133111EBULL
    return x ^ x >> 31


cdef inline uint64_t _hash(const char *key, Py_ssize_t size) noexcept:
    cdef uint64_t word = 0
    if size == 8:
        memcpy(&word, key, 8)
    elif size == 4:
        memcpy(&word, key, 4)
    else:
        return _hash_words(key, size)
    return _mix(word)


cdef uint64_t _hash_words(const char *key, Py_ssize_t size) noexcept:
    cdef uint64_t word, hashed = 0
    while size >= 8:
        memcpy(&word, key, 8)
        hashed, key, size = _mix(hashed ^ word), key + 8, size - 8
    if size:
        word = 0
        memcpy(&word, key, size)
        hashed = _mix(hashed ^ word)
    return hashed


cdef char *_items(cnp.ndarray a, Py_ssize_t size) except NULL:
    if cnp.PyArray_NDIM(a) != 1 or not cnp.PyArray_IS_C_CONTIGUOUS(a):
        raise ValueError("keys and slots must be dense 1-D arrays")
    if cnp.PyArray_ITEMSIZE(a) != size:
        raise ValueError(f"items of {size} bytes were expected, not {a.dtype}")
    return cnp.PyArray_BYTES(a)


cdef Index _index(slots, stored, Py_ssize_t count, Py_ssize_t more) except *:
    cdef Py_ssize_t n = len(slots), size = stored.itemsize
    if n & (n - 1) or not 0 <= count <= min(n - 1, len(stored)) - more or (n - 1) >> 32:
        raise ValueError(f"{n} slots and {len(stored)} places cannot take {count + more} keys")
    return Index(<uint32_t *>_items(slots, 4), n - 1, _items(stored, size), size, count)


cdef cnp.ndarray _empty(cnp.npy_intp n, int type):
    return cnp.PyArray_EMPTY(1, &n, type, 0)


cdef inline Py_ssize_t *_rows(cnp.ndarray a) noexcept:
    return <Py_ssize_t *>cnp.PyArray_DATA(a)


cpdef owners(keys, Py_ssize_t n):
    cdef Py_ssize_t rows = len(keys), size = keys.itemsize
    cdef const char *first = _items(keys, size)
    cdef cnp.ndarray result = _empty(rows, cnp.NPY_UINT32)
    cdef uint32_t *out = <uint32_t *>cnp.PyArray_DATA(result)
    if size == 8:
        _own(<uint64_t *>first, size, rows, n, out)
    else:
        _own(<char *>first, size, rows, n, out)
    return result


cdef void _own(Key *keys, Py_ssize_t size, Py_ssize_t rows, uint64_t n, uint32_t *out) noexcept:
    cdef Py_ssize_t i
    if Key is not char:
        size = sizeof(Key)
    for i in range(rows):
        out[i] = (_hash(<char *>keys + i * size, size) >> 32) * n >> 32


cpdef find(slots, stored, keys):
    positions = _empty(len(keys), cnp.NPY_INTP)
    _look_up(_index(slots, stored, 0, 0), keys, Outcome(NULL, NULL, _rows(positions)))
    return positions


cpdef insert(slots, stored, Py_ssize_t count, keys):
    cdef Py_ssize_t n = len(keys), new
    added, others, positions = [_empty(n, cnp.NPY_INTP) for _ in range(3)]
    cdef Outcome outcome = Outcome(_rows(added), _rows(others), _rows(positions))
    new = _look_up(_index(slots, stored, count, n), keys, outcome)
    return added[:new], others[: n - new], positions[: n - new]


cpdef rebuild(slots, stored, Py_ssize_t count):
    cdef Index index = _index(slots, stored, count, 0)
    cdef uint32_t hashes[BLOCK]
    cdef uint32_t at
    cdef Py_ssize_t i, start, n
    for start in range(0, count, BLOCK):
        n = min(count - start, BLOCK)
        _hash_block(&index, index.stored + start * index.size, index.size, n, hashes)
        for i in range(n):
            at = hashes[i] & index.mask
            while index.slots[at]:
                at = (at + 1) & index.mask
            index.slots[at] = (hashes[i] & ~index.mask) | <uint32_t>(start + i + 1)


cdef inline void _hash_block(
    Index *index, const char *keys, Py_ssize_t size, Py_ssize_t n, uint32_t *hashes
) noexcept:
    cdef Py_ssize_t i
    for i in range(n):
        hashes[i] = <uint32_t>_hash(keys + i * size, size)
        prefetch(index.slots + (hashes[i] & index.mask))


cdef Py_ssize_t _look_up(Index index, keys, Outcome outcome) except -1:
    cdef char *first = _items(keys, index.size)
    if index.size == 8:
        return _probe(index, <uint64_t *>first, len(keys), outcome)
    if index.size == 4:
        return _probe(index, <uint32_t *>first, len(keys), outcome)
    return _probe(index, first, len(keys), outcome)


cdef Py_ssize_t _probe(Index index, Key *keys, Py_ssize_t rows, Outcome outcome) noexcept:
    """Adds the keys that are missing if `outcome` can list them, and returns how many."""
    cdef uint32_t[BLOCK] hashes, candidates
    cdef uint32_t at, slot, mask = index.mask
    cdef Py_ssize_t i, start, n, position, new = 0, size = index.size
    cdef const char *key
    if Key is not char:
        size = sizeof(Key)
    for start in range(0, rows, BLOCK):
        n = min(rows - start, BLOCK)
        _hash_block(&index, <char *>keys + start * size, size, n, hashes)
        for i in range(n):  # Slots with another hash never change, so they can be passed early.
            at = hashes[i] & mask
            while (index.slots[at] != 0) & (index.slots[at] ^ hashes[i] > mask):
                at = (at + 1) & mask
            candidates[i] = at
            prefetch(index.stored + (<Py_ssize_t>(index.slots[at] & mask) - 1) * size)
        for i in range(start, start + n):
            key, at = <char *>keys + i * size, candidates[i - start]
            while True:
                slot = index.slots[at]
                position = <Py_ssize_t>(slot & mask) - 1
                if not slot or (
                    slot ^ hashes[i - start] <= mask
                    and memcmp(index.stored + position * size, key, size) == 0
                ):
                    break
                at = (at + 1) & mask
            if not outcome.added:
                outcome.positions[i] = position
            elif slot:
                outcome.others[i - new], outcome.positions[i - new] = i, position
            else:
                memcpy(index.stored + (index.count + new) * size, key, size)
                outcome.added[new] = i
                new += 1
                index.slots[at] = (hashes[i - start] & ~mask) | <uint32_t>(index.count + new)
    return new
