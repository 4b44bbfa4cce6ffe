/* The results that the design promises, computed one element at a time. It shares no code with the
 * library. An element is its bits, in the low end of a word. */
#ifndef TESTS_SUPPORT_REFERENCE_H
#define TESTS_SUPPORT_REFERENCE_H

#include "tutti.h"

#include <stdint.h>

static inline uint64_t next_random(uint64_t *state)
{
    uint64_t word = *state += UINT64_C(0xd1342543de82ef95);
    word = (word ^ word >> 32) * UINT64_C(0xdaba0b6eb09322e3);
    word = (word ^ word >> 32) * UINT64_C(0xdaba0b6eb09322e3);
    return word ^ word >> 32;
}

static inline int random_below(uint64_t *state, int bound)
{
    return (int)(next_random(state) % (uint64_t)bound);
}

size_t width_of(tutti_type type);

/* A quarter of the indices hold NaNs, infinities, zeros, subnormals and extremes. The rest hold
 * ordinary values, whose sum depends on the order. */
uint64_t sample_element(tutti_type type, uint64_t seed, int rank, size_t index);

uint64_t reference_step(tutti_type type, tutti_op op, uint64_t a, uint64_t b);
uint64_t reference_quotient(tutti_type type, uint64_t a, int divisor);
/* Overwrites `values`, which has one for each rank. */
uint64_t reference_reduction(tutti_type type, tutti_op op, uint64_t *values, int ranks);

/* Secure aggregation's sums of floating values. */
typedef struct {
    tutti_type type;
    int fraction_bits, ranks;
} fixed_point;

/* An element that is too large, or no number, gives way to one near the limit. */
uint64_t fit_fixed_point(fixed_point form, uint64_t element);
uint64_t reference_fixed_sum(fixed_point form, tutti_op op, const uint64_t *values);

/* The nearest element. */
uint64_t element_of(tutti_type type, double value);

#endif
