/* Part of a body that its receiver copies straight from the sender's process. No Python here. */
#ifndef PGAS_OFFER_H
#define PGAS_OFFER_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

/* What became of a sender's latest offer. */
enum answer { UNANSWERED, TAKEN, DECLINED };

typedef struct {
    pid_t process;
    struct iovec data;
    /* A random word of the sender's, for as long as the offer stands. Finding it there shows that
     * `process` means the same to both, which it need not in containers. */
    uint64_t *seal_at, seal;
} Offer;

/* Yama, seccomp and some kinds of memory refuse this. `to` may be overwritten even so. */
static inline enum answer offer_take(const Offer *offer, char *to)
{
    uint64_t seal;
    struct iovec here[] = {{to, offer->data.iov_len}, {&seal, sizeof seal}};
    struct iovec there[] = {offer->data, {offer->seal_at, sizeof seal}};
    ssize_t copied = process_vm_readv(offer->process, here, 2, there, 2, 0);
    bool whole = copied == (ssize_t)(offer->data.iov_len + sizeof seal);
    return whole && seal == offer->seal ? TAKEN : DECLINED;
}

#endif
