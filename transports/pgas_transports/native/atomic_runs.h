/* One atomic operation on each of many words. No Python here. */
#ifndef PGAS_ATOMIC_RUNS_H
#define PGAS_ATOMIC_RUNS_H

#include <string.h>

#include "atomics.h"

/* Null, one element, or with `each` one for every word. It need not be aligned. */
typedef struct {
    const char *data;
    bool each;
} pgas_input;

/* An atomic waits for its cache line alone, unless the next ones are asked for. */
#define PGAS_AHEAD 32

static inline int64_t pgas_offset(const char *offsets, size_t i)
{
    int64_t offset;
    memcpy(&offset, offsets + i * sizeof offset, sizeof offset);
    return offset;
}

static inline void pgas_prefetch_to_write(const char *address)
{
#ifdef __x86_64__ /* There the builtin fetches only to read, unless the build names a processor. */
    __asm__("prefetchw %0" : : "m"(*address));
#else
    __builtin_prefetch(address, 1);
#endif
}

#define PGAS_RUN(WORD, OP, TYPE)                                                          \
    for (size_t i = 0, at = 0; i < count; i++, at += sizeof(WORD)) {                      \
        WORD x = 0, wanted = 0, before;                                                   \
        if (offsets && i + PGAS_AHEAD < count)                                            \
            pgas_prefetch_to_write(base + pgas_offset(offsets, i + PGAS_AHEAD));          \
        if (operands.data)                                                                \
            memcpy(&x, operands.data + at * operands.each, sizeof x);                     \
        if (expected.data)                                                                \
            memcpy(&wanted, expected.data + at * expected.each, sizeof x);                \
        char *word = offsets ? base + pgas_offset(offsets, i) : base + at;                \
        before = pgas_atomic_apply(word, OP, TYPE, x, wanted);                            \
        if (old)                                                                          \
            memcpy(old + at, &before, sizeof x);                                          \
    }                                                                                     \
    return

/* With constants for the operation and type, the compiler leaves no switch in the loop. */
#define PGAS_RUN_TYPE(WORD, TYPE)                                                         \
    case TYPE:                                                                            \
        switch (op) {                                                                     \
        case PGAS_ADD: PGAS_RUN(WORD, PGAS_ADD, TYPE);                                    \
        case PGAS_SUB: PGAS_RUN(WORD, PGAS_SUB, TYPE);                                    \
        case PGAS_MUL: PGAS_RUN(WORD, PGAS_MUL, TYPE);                                    \
        case PGAS_MIN: PGAS_RUN(WORD, PGAS_MIN, TYPE);                                    \
        case PGAS_MAX: PGAS_RUN(WORD, PGAS_MAX, TYPE);                                    \
        default: PGAS_RUN(WORD, op, TYPE); /* These are one instruction each. */          \
        }

/* On the words at the int64 `offsets` from `base`; without those, on consecutive ones. */
__attribute__((flatten)) static void pgas_atomic_run(
    char *base, const char *offsets, size_t count, int op, int type, pgas_input operands,
    pgas_input expected, char *old)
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

#undef PGAS_RUN
#undef PGAS_RUN_TYPE
#endif
