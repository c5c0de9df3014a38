/* A queue in shared memory with many producers and one consumer. No Python here.
 *
 * A message takes one cell. A payload that does not fit there goes in the spill area, so the
 * first word of a cell is always a header and no old payload can be mistaken for one. A position
 * counts cells and spill lines in one word, and one compare-and-swap reserves both.
 */
#ifndef PGAS_RING_H
#define PGAS_RING_H

#include <stdalign.h>

#include "atomics.h"
#include "copy.h"

#define RING_LINE 64
#define RING_PAIR 128 /* Processors fetch lines in pairs, so writers stay this far apart. */
#define RING_CELLS 4096
#define RING_SPILL_LINES 8192
#define RING_MAX_SENDERS 4096
#define RING_MAX_PAYLOAD (32 * 1024 + RING_LINE)

/* The low bits of a position count lines. A full lap of cells spills too few to wrap them, so a
 * producer's old copy of `head` can understate the room, but never overstate it. */
#define RING_LINE_BITS 24
#define RING_LINE_MASK ((UINT64_C(1) << RING_LINE_BITS) - 1)

typedef struct {
    alignas(RING_PAIR) _Atomic uint8_t stamp; /* Written last. It alternates from lap to lap. */
    uint8_t kind;
    uint16_t sender;
    uint32_t size;
    char payload[RING_PAIR - 8];
} Cell;

typedef struct {
    alignas(RING_PAIR) _Atomic uint64_t tail;   /* Producers advance it. */
    alignas(RING_PAIR) _Atomic uint64_t head;   /* The consumer advances it. */
    alignas(RING_PAIR) _Atomic uint32_t asleep; /* The consumer sets it; its waker clears it. */
    _Atomic uint32_t left;                      /* The consumer sets it, leaving in good order. */
    alignas(RING_PAIR) _Atomic uint32_t crowded;  /* Producers that found no room set these two, */
    _Atomic uint8_t wants_room[RING_MAX_SENDERS]; /* and the consumer clears them. */
    alignas(RING_PAIR) _Atomic uint8_t answers[RING_MAX_SENDERS]; /* See offer.h. */
    Cell cells[RING_CELLS];
    char spill[RING_SPILL_LINES][RING_LINE];
} Ring;

static inline Cell *ring_cell(Ring *ring, uint64_t position)
{
    return &ring->cells[(position >> RING_LINE_BITS) % RING_CELLS];
}

static inline uint8_t ring_stamp(uint64_t position)
{
    return 1 + (position >> RING_LINE_BITS) / RING_CELLS % 2;
}

static inline uint64_t ring_lines(size_t size)
{
    return size <= sizeof((Cell *)0)->payload ? 0 : (size + RING_LINE - 1) / RING_LINE;
}

/* The line at which a payload starts: it skips the end of the area rather than wrap round it. */
static inline uint64_t ring_first_line(uint64_t position, size_t size)
{
    uint64_t line = position & RING_LINE_MASK;
    uint64_t before_end = RING_SPILL_LINES - line % RING_SPILL_LINES;
    return ring_lines(size) > before_end ? line + before_end : line;
}

static inline char *ring_payload(Ring *ring, uint64_t position, size_t size)
{
    if (ring_lines(size) == 0)
        return ring_cell(ring, position)->payload;
    return (char *)ring->spill + ring_first_line(position, size) % RING_SPILL_LINES * RING_LINE;
}

static inline uint64_t ring_after(uint64_t position, size_t size)
{
    uint64_t line = ring_first_line(position, size) + ring_lines(size);
    return ((position | RING_LINE_MASK) + 1) | (line & RING_LINE_MASK);
}

static inline bool ring_fits(uint64_t head, uint64_t end)
{
    uint64_t cells = ((end & ~RING_LINE_MASK) - (head & ~RING_LINE_MASK)) >> RING_LINE_BITS;
    return cells <= RING_CELLS && ((end - head) & RING_LINE_MASK) <= RING_SPILL_LINES;
}

/* Whether `size` bytes would fit now. If not, the consumer will wake `sender` when it makes room. */
static inline bool ring_ask_for_room(Ring *ring, uint64_t *seen_head, int sender, size_t size)
{
    for (bool asked = false;; asked = true) {
        *seen_head = atomic_load(&ring->head);
        if (ring_fits(*seen_head, ring_after(atomic_load(&ring->tail), size)))
            return true;
        if (asked)
            return false;
        /* Ask, then look again: a consumer that made room just before the request wakes nobody. */
        atomic_store(&ring->wants_room[sender], 1);
        atomic_store(&ring->crowded, 1);
    }
}

/* Appends a message, unless the ring is full. `seen_head` is the producer's own copy of `head`,
 * which spares it the consumer's cache line until a lap has gone by. */
static inline bool ring_push(
    Ring *ring, uint64_t *seen_head, int sender, int kind, const char *data, size_t size)
{
    uint64_t position, end;
    for (;;) {
        position = atomic_load_explicit(&ring->tail, memory_order_relaxed);
        end = ring_after(position, size);
        if (!ring_fits(*seen_head, end)) {
            if (!ring_ask_for_room(ring, seen_head, sender, size))
                return false;
        } else if (atomic_compare_exchange_weak(&ring->tail, &position, end)) {
            break;
        }
    }
    Cell *cell = ring_cell(ring, position);
    pgas_copy(ring_payload(ring, position, size), data, size);
    cell->kind = (uint8_t)kind;
    cell->sender = (uint16_t)sender;
    cell->size = (uint32_t)size;
    atomic_store_explicit(&cell->stamp, ring_stamp(position), memory_order_release);
    return true;
}

/* The message at `head`, or NULL if it has not been written yet. */
static inline Cell *ring_peek(Ring *ring, uint64_t head)
{
    Cell *cell = ring_cell(ring, head);
    uint8_t stamp = atomic_load_explicit(&cell->stamp, memory_order_acquire);
    return stamp == ring_stamp(head) ? cell : NULL;
}

/* Gives the message at `*head` back to the producers. */
static inline void ring_pop(Ring *ring, uint64_t *head, size_t size)
{
    *head = ring_after(*head, size);
    atomic_store_explicit(&ring->head, *head, memory_order_release);
}

/* Announces sleep, and returns whether the ring is empty after that.
 *
 * It looks at `tail` rather than at a stamp so that a producer's compare-and-swap serves as its
 * fence: either the reservation is seen here, or the producer's later load sees `asleep`. */
static inline bool ring_announce_sleep(Ring *ring, uint64_t head)
{
    atomic_store(&ring->asleep, 1);
    pgas_fence();
    return atomic_load(&ring->tail) == head;
}

/* Whether the caller must ring the consumer's bell. Only one caller is told so for each sleep. */
static inline bool ring_claim_wake_up(Ring *ring)
{
    return atomic_load(&ring->asleep) && atomic_exchange(&ring->asleep, 0);
}

#endif
