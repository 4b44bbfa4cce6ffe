#include "federated/secure/lanes.h"

#define STEP_THROUGH_LANES(word, operator)                                                         \
    for (; at + sizeof(word) <= nbytes; at += sizeof(word)) {                                      \
        word left;                                                                                 \
        word right;                                                                                \
        memcpy(&left, (const uint8_t *)a + at, sizeof left);                                       \
        memcpy(&right, (const uint8_t *)b + at, sizeof right);                                     \
        left = (word)(left operator right);                                                        \
        memcpy((uint8_t *)out + at, &left, sizeof left);                                           \
    }

#define DEFINE_LANE_KERNEL(name, lane, operator)                                                   \
    static void name(void *out, const void *a, const void *b, size_t nbytes)                       \
    {                                                                                              \
        typedef lane lane_vector __attribute__((vector_size(16)));                                 \
        size_t at = 0;                                                                             \
        STEP_THROUGH_LANES(lane_vector, operator)                                                  \
        STEP_THROUGH_LANES(lane, operator)                                                         \
    }

DEFINE_LANE_KERNEL(tutti_add_128_bit_lanes, tutti_u128, +)
DEFINE_LANE_KERNEL(tutti_subtract_8_bit_lanes, uint8_t, -)
DEFINE_LANE_KERNEL(tutti_subtract_16_bit_lanes, uint16_t, -)
DEFINE_LANE_KERNEL(tutti_subtract_32_bit_lanes, uint32_t, -)
DEFINE_LANE_KERNEL(tutti_subtract_64_bit_lanes, uint64_t, -)
DEFINE_LANE_KERNEL(tutti_subtract_128_bit_lanes, tutti_u128, -)

#undef DEFINE_LANE_KERNEL
#undef STEP_THROUGH_LANES

tutti_kernel tutti_lane_adder(size_t lane_bytes)
{
    static const tutti_type types[] = {TUTTI_U8, TUTTI_U16, TUTTI_U32, TUTTI_U64};
    return lane_bytes == sizeof(tutti_u128)
               ? tutti_add_128_bit_lanes
               : tutti_best_kernels()->combine[types[__builtin_ctzl(lane_bytes)]][TUTTI_SUM];
}

tutti_kernel tutti_lane_subtracter(size_t lane_bytes)
{
    static const tutti_kernel subtracters[] = {
        tutti_subtract_8_bit_lanes, tutti_subtract_16_bit_lanes, tutti_subtract_32_bit_lanes,
        tutti_subtract_64_bit_lanes, tutti_subtract_128_bit_lanes};
    return subtracters[__builtin_ctzl(lane_bytes)];
}
