/* Atomic operations on shared memory, for any extension that needs them. No Python here.
 *
 * The codes are those of `Op` and `TYPES` in pgas_transports/atomics.py. Values travel as bit
 * patterns: a 32-bit value is the low half of its uint64_t, and comes back zero-extended.
 */
#ifndef PGAS_ATOMICS_H
#define PGAS_ATOMICS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An atomic that the compiler emulates with a lock would be atomic within one process only. */
#if ATOMIC_INT_LOCK_FREE != 2 || ATOMIC_LLONG_LOCK_FREE != 2
#error "shared memory needs lock-free atomics of 32 and 64 bits"
#endif

enum pgas_op {
    PGAS_LOAD, PGAS_STORE, PGAS_EXCHANGE, PGAS_COMPARE_EXCHANGE,
    PGAS_ADD, PGAS_SUB, PGAS_MUL, PGAS_MIN, PGAS_MAX,
    PGAS_BIT_AND, PGAS_BIT_OR, PGAS_BIT_XOR,
    PGAS_OP_COUNT
};

enum pgas_type {
    PGAS_INT32, PGAS_UINT32, PGAS_INT64, PGAS_UINT64, PGAS_FLOAT32, PGAS_FLOAT64,
    PGAS_TYPE_COUNT
};

static inline size_t pgas_type_size(int type)
{
    return type == PGAS_INT32 || type == PGAS_UINT32 || type == PGAS_FLOAT32 ? 4 : 8;
}

/* Whether `op` and `type` are known codes that go together. */
static inline bool pgas_atomic_supported(int op, int type)
{
    return op >= 0 && op < PGAS_OP_COUNT && type >= 0 && type < PGAS_TYPE_COUNT
        && (op < PGAS_BIT_AND || type < PGAS_FLOAT32);
}

#define PGAS_DEFINE_ATOMIC(BITS, REAL)                                                        \
    /* The new value, for the operations that no single instruction does. */                  \
    static inline uint##BITS##_t pgas_combine##BITS(                                          \
        int op, int type, uint##BITS##_t old, uint##BITS##_t operand)                         \
    {                                                                                         \
        union { uint##BITS##_t bits; int##BITS##_t integer; REAL real; }                      \
            a = {old}, b = {operand};                                                         \
        if (type == PGAS_FLOAT##BITS) {                                                       \
            bool nan = a.real != a.real;                                                      \
            switch (op) {                                                                     \
            case PGAS_ADD: a.real += b.real; return a.bits;                                   \
            case PGAS_SUB: a.real -= b.real; return a.bits;                                   \
            case PGAS_MUL: a.real *= b.real; return a.bits;                                   \
            case PGAS_MIN: return nan || a.real < b.real ? old : operand;                     \
            default: return nan || a.real > b.real ? old : operand;                           \
            }                                                                                 \
        }                                                                                     \
        if (op == PGAS_MUL)                                                                   \
            return old * operand;                                                             \
        bool less = type == PGAS_INT##BITS ? a.integer < b.integer : old < operand;           \
        return less == (op == PGAS_MIN) ? old : operand;                                      \
    }                                                                                         \
                                                                                              \
    static inline uint##BITS##_t pgas_atomic##BITS(                                           \
        _Atomic uint##BITS##_t *word, int op, int type,                                       \
        uint##BITS##_t operand, uint##BITS##_t expected)                                      \
    {                                                                                         \
        bool integer = type != PGAS_FLOAT##BITS;                                              \
        switch (op) {                                                                         \
        case PGAS_LOAD: return atomic_load(word);                                             \
        case PGAS_STORE:                                                                      \
        case PGAS_EXCHANGE: return atomic_exchange(word, operand);                            \
        case PGAS_COMPARE_EXCHANGE:                                                           \
            atomic_compare_exchange_strong(word, &expected, operand);                         \
            return expected;                                                                  \
        case PGAS_BIT_AND: return atomic_fetch_and(word, operand);                            \
        case PGAS_BIT_OR: return atomic_fetch_or(word, operand);                              \
        case PGAS_BIT_XOR: return atomic_fetch_xor(word, operand);                            \
        case PGAS_ADD: if (integer) return atomic_fetch_add(word, operand); break;            \
        case PGAS_SUB: if (integer) return atomic_fetch_sub(word, operand); break;            \
        }                                                                                     \
        uint##BITS##_t old = atomic_load_explicit(word, memory_order_relaxed);                \
        while (!atomic_compare_exchange_weak(                                                 \
            word, &old, pgas_combine##BITS(op, type, old, operand))) {}                       \
        return old;                                                                           \
    }

PGAS_DEFINE_ATOMIC(32, float)
PGAS_DEFINE_ATOMIC(64, double)
#undef PGAS_DEFINE_ATOMIC

/* Applies one sequentially consistent operation and returns the old bits.
 * The caller has checked `pgas_atomic_supported`, and that `address` is aligned and in bounds. */
static inline uint64_t pgas_atomic_apply(
    void *address, int op, int type, uint64_t operand, uint64_t expected)
{
    if (pgas_type_size(type) == 4)
        return pgas_atomic32(address, op, type, (uint32_t)operand, (uint32_t)expected);
    return pgas_atomic64(address, op, type, operand, expected);
}

static inline void pgas_fence(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

/* Before stores: whoever sees one of them also sees what this thread did earlier. */
static inline void pgas_release(void)
{
    atomic_thread_fence(memory_order_release);
}

/* After loads: what this thread does later sees all that their writers did before them. */
static inline void pgas_acquire(void)
{
    atomic_thread_fence(memory_order_acquire);
}

#endif
