/* Copying to or from shared memory. No Python here. */
#ifndef PGAS_COPY_H
#define PGAS_COPY_H

#include <string.h>

/* As memcpy. From a few kilobytes to the size of a cache, glibc copies with `rep movsb`, which on
 * some AMD processors is several times slower for unlucky alignments. Pieces stay below that. */
static inline void pgas_copy(char *to, const char *from, size_t nbytes)
{
    volatile size_t most = nbytes < 512 * 1024 ? 2048 : nbytes; /* Or gcc inlines `rep movs`. */
    for (size_t done = 0, piece = most; done < nbytes; done += piece)
        memcpy(to + done, from + done, nbytes - done < piece ? nbytes - done : piece);
}

#endif
