/* Element-wise reduction. Every operation is commutative to the bit, so only the grouping that
 * order.h fixes decides a result. */
#ifndef TUTTI_REDUCE_REDUCE_H
#define TUTTI_REDUCE_REDUCE_H

#include "tutti.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { TUTTI_TYPES = TUTTI_F64 + 1, TUTTI_OPS = TUTTI_BXOR + 1, TUTTI_WIDEST_ELEMENT = 8 };

/* out[i] = a[i] op b[i], over `nbytes`. `out` may be `a` or `b`, and overlaps nothing else. */
typedef void (*tutti_kernel)(void *out, const void *a, const void *b, size_t nbytes);
typedef void (*tutti_divider)(void *data, size_t nbytes, int divisor);

typedef struct {
    tutti_kernel combine[TUTTI_TYPES][TUTTI_OPS]; /* NULL for a pairing that has no meaning */
    tutti_divider divide[TUTTI_TYPES];
    void (*copy)(void *to, const void *from, size_t nbytes);
} tutti_kernel_set;

typedef enum { TUTTI_ISA_PORTABLE, TUTTI_ISA_AVX2, TUTTI_ISA_AVX512, TUTTI_ISAS } tutti_isa;

/* NULL if this processor lacks the instruction set. */
const tutti_kernel_set *tutti_kernels_for(tutti_isa isa);
const tutti_kernel_set *tutti_best_kernels(void);

/* Between these two, default floating-point rules hold, whatever rounding, flushing or traps the
 * host has chosen for this thread. */
uint64_t tutti_enter_default_float_rules(void);
void tutti_restore_float_rules(uint64_t rules);

/* Runs a kernel under those rules. */
void tutti_combine(tutti_kernel kernel, void *out, const void *a, const void *b, size_t nbytes);
/* Combines one input for each rank into the first, in the one order. Overwrites the others. */
void tutti_combine_in_order(tutti_kernel kernel, uint8_t *const *inputs, int ranks, size_t nbytes);
/* The last step of a reduction over `ranks` ranks, on fully combined data: AVG's division. */
void tutti_finish_reduction(tutti_type type, tutti_op op, void *data, size_t nbytes, int ranks);

/* Both accept any value, as a peer may send one. */
const char *tutti_type_name(unsigned type);
const char *tutti_op_name(unsigned op);

/* memcpy hands long copies to `rep movsb`, which on AMD's Zen is slow across cores, and 15 times
 * slower where the target lies 1 to 31 bytes further into its page than the source. */
static inline void tutti_copy(void *to, const void *from, size_t nbytes)
{
    if (nbytes > 2048)
        tutti_best_kernels()->copy(to, from, nbytes);
    else
        memcpy(to, from, nbytes);
}

static inline size_t tutti_type_bytes(tutti_type type)
{
    static const unsigned char widths[TUTTI_TYPES] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
    return widths[type];
}

static inline bool tutti_op_fits_type(tutti_op op, tutti_type type)
{
    return type >= TUTTI_F16 ? op <= TUTTI_AVG : op != TUTTI_AVG;
}

#endif
