#include "reduce/reduce.h"

#include "reduce/order.h"

#include <stdatomic.h>
#include <stdint.h>

/* The control register is used directly: <fenv.h> needs libm, and does not cover flush-to-zero. */
#if defined(__x86_64__)
enum { FLOAT_RULES_DEFAULT = 0x1f80, FLOAT_STICKY_FLAGS = 0x3f };

static inline uint64_t get_float_rules(void)
{
    uint32_t rules;
    __asm__ volatile("stmxcsr %0" : "=m"(rules));
    return rules;
}

static inline void set_float_rules(uint64_t rules)
{
    const uint32_t narrow = (uint32_t)rules;
    __asm__ volatile("ldmxcsr %0" : : "m"(narrow) : "memory");
}
#elif defined(__aarch64__)
enum { FLOAT_RULES_DEFAULT = 0, FLOAT_STICKY_FLAGS = 0 };

static inline uint64_t get_float_rules(void)
{
    uint64_t rules;
    __asm__ volatile("mrs %0, fpcr" : "=r"(rules));
    return rules;
}

static inline void set_float_rules(uint64_t rules)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(rules) : "memory");
}
#else
#error "tutti supports x86-64 and AArch64"
#endif

static inline bool float_rules_differ(uint64_t rules)
{
    return (rules & ~(uint64_t)FLOAT_STICKY_FLAGS) != FLOAT_RULES_DEFAULT;
}

uint64_t tutti_enter_default_float_rules(void)
{
    const uint64_t rules = get_float_rules();
    set_float_rules(FLOAT_RULES_DEFAULT);
    return rules;
}

void tutti_restore_float_rules(uint64_t rules)
{
    set_float_rules(rules);
}

void tutti_combine(tutti_kernel kernel, void *out, const void *a, const void *b, size_t nbytes)
{
    const uint64_t rules = get_float_rules();
    if (float_rules_differ(rules))
        set_float_rules(FLOAT_RULES_DEFAULT);
    kernel(out, a, b, nbytes);
    if (float_rules_differ(rules))
        set_float_rules(rules);
}

void tutti_combine_in_order(tutti_kernel kernel, uint8_t *const *inputs, int ranks, size_t nbytes)
{
    const tutti_order order = tutti_order_of(ranks);
    for (int rank = 1; rank < ranks; rank++)
        if (tutti_leaf_of_rank(order, rank) == tutti_leaf_of_rank(order, rank - 1))
            tutti_combine(kernel, inputs[rank - 1], inputs[rank - 1], inputs[rank], nbytes);
    for (int distance = 1; distance < order.leaves; distance *= 2) {
        for (int leaf = 0; leaf < order.leaves; leaf += 2 * distance) {
            uint8_t *left = inputs[tutti_first_rank_of_leaf(order, leaf)];
            tutti_combine(kernel, left, left,
                          inputs[tutti_first_rank_of_leaf(order, leaf + distance)], nbytes);
        }
    }
}

void tutti_finish_reduction(tutti_type type, tutti_op op, void *data, size_t nbytes, int ranks)
{
    if (op != TUTTI_AVG || ranks == 1)
        return;
    const uint64_t rules = tutti_enter_default_float_rules();
    tutti_best_kernels()->divide[type](data, nbytes, ranks);
    tutti_restore_float_rules(rules);
}

const tutti_kernel_set *tutti_best_kernels(void)
{
    static _Atomic(const tutti_kernel_set *) chosen;
    const tutti_kernel_set *best = atomic_load_explicit(&chosen, memory_order_relaxed);
    if (best)
        return best;
    for (int isa = TUTTI_ISAS - 1; !best; isa--)
        best = tutti_kernels_for((tutti_isa)isa);
    atomic_store_explicit(&chosen, best, memory_order_relaxed);
    return best;
}

const char *tutti_type_name(unsigned type)
{
    static const char *const names[TUTTI_TYPES] = {"i8",  "u8",  "i16", "u16",  "i32", "u32",
                                                   "i64", "u64", "f16", "bf16", "f32", "f64"};
    return type < TUTTI_TYPES ? names[type] : "an unknown type";
}

const char *tutti_op_name(unsigned op)
{
    static const char *const names[TUTTI_OPS] = {"sum", "prod", "min", "max",
                                                 "avg", "band", "bor", "bxor"};
    return op < TUTTI_OPS ? names[op] : "an unknown operation";
}
