/* Counting and moving rows by owner. No Python here.
 *
 * A row's place is known only once its owner's cursor has been read, and a processor is slow to load
 * past a store to such a place. So rows go in groups: all owners, then all cursors, then all copies.
 */
#ifndef PGAS_PARTITION_H
#define PGAS_PARTITION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define PGAS_GROUP 8
#define PGAS_TALLIES 4 /* Consecutive rows use different tallies, so one owner's need not queue. */
#define PGAS_INLINE static inline __attribute__((always_inline))
#define PGAS_EACH(j, n) _Pragma("GCC unroll 8") for (int j = 0; j < n; j++)

typedef struct {
    const char *data;
    ptrdiff_t rows, width;
    uint64_t limit; /* Owners are read as unsigned, so a negative one is beyond this too. */
} pgas_owners;

typedef struct {
    char *at, *end;
} pgas_cursor;

/* Reads `n` owners from row `i` on, and returns whether all are within the limit. */
PGAS_INLINE bool pgas_read_owners(pgas_owners owners, ptrdiff_t i, int n, uint64_t *read)
{
    switch (owners.width) {
    case 1: PGAS_EACH(j, n) read[j] = ((const uint8_t *)owners.data)[i + j]; break;
    case 2: PGAS_EACH(j, n) read[j] = ((const uint16_t *)owners.data)[i + j]; break;
    case 4: PGAS_EACH(j, n) read[j] = ((const uint32_t *)owners.data)[i + j]; break;
    default: PGAS_EACH(j, n) read[j] = ((const uint64_t *)owners.data)[i + j]; break;
    }
    PGAS_EACH(j, n) if (read[j] >= owners.limit) return false;
    return true;
}

PGAS_INLINE bool pgas_count_group(pgas_owners owners, ptrdiff_t i, int n, size_t *sums)
{
    uint64_t owner[PGAS_GROUP];
    if (!pgas_read_owners(owners, i, n, owner))
        return false;
    PGAS_EACH(j, n) sums[PGAS_TALLIES * owner[j] + j % PGAS_TALLIES]++;
    return true;
}

/* Adds to each owner's tallies. Returns the first row that has no owner, or the number of rows. */
static ptrdiff_t pgas_count(pgas_owners owners, size_t *sums)
{
    ptrdiff_t i = 0;
    while (i + PGAS_GROUP <= owners.rows && pgas_count_group(owners, i, PGAS_GROUP, sums))
        i += PGAS_GROUP;
    while (i < owners.rows && pgas_count_group(owners, i, 1, sums))
        i++;
    return i;
}

PGAS_INLINE bool pgas_move_group(pgas_owners owners, ptrdiff_t i, int n, char *first,
                                 ptrdiff_t stride, size_t size, pgas_cursor *cursors, bool dealing)
{
    uint64_t owner[PGAS_GROUP];
    char *place[PGAS_GROUP], *row = first + i * stride;
    if (!pgas_read_owners(owners, i, n, owner))
        return false;
    PGAS_EACH(j, n) {
        place[j] = cursors[owner[j]].at;
        if (place[j] == cursors[owner[j]].end)
            return false;
        cursors[owner[j]].at = place[j] + size;
    }
    if (dealing)
        PGAS_EACH(j, n) memcpy(place[j], row + j * stride, size);
    else
        PGAS_EACH(j, n) memcpy(row + j * stride, place[j], size);
    return true;
}

/* Copies each row, of `size` bytes, to its owner's cursor, or from there.
 * Returns false, having stopped, if one has no owner, or its owner no room. */
static bool pgas_move_rows(pgas_owners owners, char *first, ptrdiff_t stride, size_t size,
                           pgas_cursor *cursors, bool dealing)
{
    ptrdiff_t i = 0;
#define PGAS_MOVE(n, size)                                                         \
    for (; i + n <= owners.rows; i += n)                                           \
        if (!pgas_move_group(owners, i, n, first, stride, size, cursors, dealing)) \
            return false
    switch (size) { /* Rows of a common size are copied without a call. */
    case 1: PGAS_MOVE(PGAS_GROUP, 1); break;
    case 4: PGAS_MOVE(PGAS_GROUP, 4); break;
    case 8: PGAS_MOVE(PGAS_GROUP, 8); break;
    case 16: PGAS_MOVE(PGAS_GROUP, 16); break;
    case 32: PGAS_MOVE(PGAS_GROUP, 32); break;
    }
    PGAS_MOVE(1, size);
#undef PGAS_MOVE
    return true;
}

#endif
