/* Copying to or from shared memory. No Python here. */
#ifndef PGAS_COPY_H
#define PGAS_COPY_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define PGAS_CACHE (512 * 1024)

/* As memcpy. From a few kilobytes to the size of a cache, glibc copies with `rep movsb`, which on
 * some AMD processors is several times slower for unlucky alignments. Pieces stay below that. */
static inline void pgas_copy(char *to, const char *from, size_t nbytes)
{
    volatile size_t most = nbytes < PGAS_CACHE ? 2048 : nbytes; /* Or gcc inlines `rep movs`. */
    for (size_t done = 0, piece = most; done < nbytes; done += piece)
        memcpy(to + done, from + done, nbytes - done < piece ? nbytes - done : piece);
}

/* As memmove, which might take two steps over an aligned word. Here it takes one, so that the word
 * can be a flag. */
static inline void pgas_move(char *to, const char *from, size_t nbytes)
{
#define PGAS_MOVE_AS(type)                                                           \
    if (nbytes == sizeof(type)) {                                                    \
        type word;                                                                   \
        if ((uintptr_t)from % sizeof word)                                           \
            memcpy(&word, from, sizeof word);                                        \
        else                                                                         \
            word = atomic_load_explicit((_Atomic type *)from, memory_order_acquire); \
        if ((uintptr_t)to % sizeof word)                                             \
            memcpy(to, &word, sizeof word);                                          \
        else                                                                         \
            atomic_store_explicit((_Atomic type *)to, word, memory_order_release);   \
        return;                                                                      \
    }
    PGAS_MOVE_AS(uint64_t) PGAS_MOVE_AS(uint32_t) PGAS_MOVE_AS(uint16_t) PGAS_MOVE_AS(uint8_t)
#undef PGAS_MOVE_AS
    if (to < from + nbytes && from < to + nbytes)
        memmove(to, from, nbytes);
    else
        pgas_copy(to, from, nbytes);
}

/* Runs `LOOP(copy, size)`, with a constant size where it is a common one: then no call is made. */
#define PGAS_BY_SIZE(LOOP, size)             \
    switch (size) {                          \
    case 1: LOOP(memcpy, 1); break;          \
    case 2: LOOP(memcpy, 2); break;          \
    case 4: LOOP(memcpy, 4); break;          \
    case 8: LOOP(memcpy, 8); break;          \
    case 16: LOOP(memcpy, 16); break;        \
    default: LOOP(pgas_copy, size); break;   \
    }

/* Copies between two arrays of one shape, with at least one axis, that do not overlap.
 * `nbytes` is the size of the whole copy. */
static inline void pgas_copy_strided(
    char *to, const ptrdiff_t *to_strides, const char *from, const ptrdiff_t *from_strides,
    const ptrdiff_t *shape, int ndim, size_t itemsize, size_t nbytes)
{
    ptrdiff_t length = shape[0], to_step = to_strides[0], from_step = from_strides[0];
    if (ndim > 1) {
        for (ptrdiff_t i = 0; i < length; i++)
            pgas_copy_strided(to + i * to_step, to_strides + 1, from + i * from_step,
                              from_strides + 1, shape + 1, ndim - 1, itemsize, nbytes);
        return;
    }
#define PGAS_LOOP(copy, size)                                      \
    _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < length; i++) \
        copy(to + i * to_step, from + i * from_step, size)
    if (nbytes >= PGAS_CACHE && itemsize > 16)
        PGAS_LOOP(memcpy, itemsize);
    else
        PGAS_BY_SIZE(PGAS_LOOP, itemsize)
#undef PGAS_LOOP
}

#endif
