/* Copying rows that an array of indices picks. No Python here. */
#ifndef PGAS_ROWS_H
#define PGAS_ROWS_H

#include <stdbool.h>

#include "copy.h"

#define PGAS_AHEAD 32 /* How many rows early a row's cache line is asked for. */

/* Does `COPY` for each row `i`, which is at `at` in the table. */
#define PGAS_EACH_ROW(storing, COPY)                                                       \
    for (size_t i = 0; i < count; i++) {                                                   \
        uint64_t index = indices[i];                                                       \
        if (index > top)                                                                   \
            return false;                                                                  \
        if (i + PGAS_AHEAD < count)                                                        \
            __builtin_prefetch(table + (uint64_t)indices[i + PGAS_AHEAD] * step, storing); \
        char *at = table + index * step;                                                   \
        COPY;                                                                              \
    }

/* Copies each of the `count` rows of `packed` to `table + indices[i] * step`, in order.
 * Returns false, having stopped, at an index that is not from 0 to `top`. */
static inline int pgas_scatter(char *table, size_t step, const int64_t *indices, size_t count,
                               uint64_t top, char *packed, size_t row)
{
#define PGAS_LOOP(copy, size) PGAS_EACH_ROW(1, copy(at, packed + i * size, size))
    PGAS_BY_SIZE(PGAS_LOOP, row)
#undef PGAS_LOOP
    return true;
}

/* The same, the other way. */
static inline int pgas_gather(char *table, size_t step, const int64_t *indices, size_t count,
                              uint64_t top, char *packed, size_t row)
{
#define PGAS_LOOP(copy, size) PGAS_EACH_ROW(0, copy(packed + i * size, at, size))
    PGAS_BY_SIZE(PGAS_LOOP, row)
#undef PGAS_LOOP
    return true;
}

#endif
