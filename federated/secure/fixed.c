#include "federated/secure/fixed.h"

#include "federated/secure/lanes.h"
#include "reduce/scalar.h"

enum { SCAN_ELEMENTS = 256 };

int tutti_fixed_whole_bits(tutti_fixed_form form)
{
    return form.type == TUTTI_F64 ? 63 : 63 - form.fraction_bits;
}

/* ---- What fits ---- */

static int stored_significand_bits(tutti_type type)
{
    static const int bits[] = {10, 7, 23, 52};
    return bits[type - TUTTI_F16];
}

/* Whether the positive value with these bits, times `parties`, is below the limit. It is exact. */
static bool magnitude_fits(tutti_fixed_form form, int parties, uint64_t bits)
{
    const int stored = stored_significand_bits(form.type);
    const int top_exponent = (1 << (8 * (int)tutti_type_bytes(form.type) - 1 - stored)) - 1;
    const int exponent = (int)(bits >> stored);
    const uint64_t one = UINT64_C(1) << stored;
    const uint64_t product = (exponent > 0 ? bits % one + one : bits) * (uint64_t)parties;
    const int scale = (exponent > 0 ? exponent : 1) - top_exponent / 2 - stored;
    return exponent < top_exponent &&
           64 - __builtin_clzll(product | 1) + scale <= tutti_fixed_whole_bits(form);
}

/* Without its sign, a floating value's bits grow with its magnitude, up to infinity and the NaNs.
 */
static uint64_t least_unfit_bits(tutti_fixed_form form, int parties)
{
    uint64_t largest_fit = 0;
    for (int bit = 8 * (int)tutti_type_bytes(form.type) - 2; bit >= 0; bit--)
        if (magnitude_fits(form, parties, largest_fit | UINT64_C(1) << bit))
            largest_fit |= UINT64_C(1) << bit;
    return largest_fit + 1;
}

/* Whole runs are tested without a branch, so that they vectorise. */
#define DEFINE_UNFIT_SCAN(name, word)                                                              \
    static size_t name(const word *elements, size_t count, word least_unfit)                       \
    {                                                                                              \
        const word magnitude = (word)((word) ~(word)0 >> 1);                                       \
        size_t at = 0;                                                                             \
        for (; at + SCAN_ELEMENTS <= count; at += SCAN_ELEMENTS) {                                 \
            word borrows = 0;                                                                      \
            for (size_t i = 0; i < SCAN_ELEMENTS; i++)                                             \
                borrows |= (word)(least_unfit - 1U -                                               \
                                  (word)(tutti_load_##word(elements + at + i) & magnitude));       \
            if (borrows > magnitude)                                                               \
                break;                                                                             \
        }                                                                                          \
        while (at < count && (tutti_load_##word(elements + at) & magnitude) < least_unfit)         \
            at++;                                                                                  \
        return at;                                                                                 \
    }

/* The caller's buffer has another type, so it is read as bytes. */
#define DEFINE_LOAD(word)                                                                          \
    TUTTI_INLINE word tutti_load_##word(const void *from)                                          \
    {                                                                                              \
        word value;                                                                                \
        memcpy(&value, from, sizeof value);                                                        \
        return value;                                                                              \
    }

DEFINE_LOAD(uint16_t)
DEFINE_LOAD(uint32_t)
DEFINE_LOAD(uint64_t)
DEFINE_LOAD(tutti_i128)
DEFINE_UNFIT_SCAN(tutti_find_unfit_half, uint16_t)
DEFINE_UNFIT_SCAN(tutti_find_unfit_single, uint32_t)
DEFINE_UNFIT_SCAN(tutti_find_unfit_double, uint64_t)

#undef DEFINE_LOAD
#undef DEFINE_UNFIT_SCAN

size_t tutti_find_unfit(tutti_fixed_form form, int parties, const uint8_t *elements, size_t count)
{
    if (form.type < TUTTI_F16)
        return count;
    const uint64_t least_unfit = least_unfit_bits(form, parties);
    if (form.type == TUTTI_F64)
        return tutti_find_unfit_double((const void *)elements, count, least_unfit);
    if (form.type == TUTTI_F32)
        return tutti_find_unfit_single((const void *)elements, count, (uint32_t)least_unfit);
    return tutti_find_unfit_half((const void *)elements, count, (uint16_t)least_unfit);
}

/* ---- Converting. Scaling by a power of two is exact. ---- */

static float power_of_two(int exponent)
{
    return tutti_f32_of_bits((uint32_t)(127 + exponent) << 23);
}

/* From 2^23 on, a float is whole. Below that, adding 2^23 rounds it, with no need for libm. */
TUTTI_INLINE void store_single_as_lane(float scaled, uint8_t *lane)
{
    const uint32_t bits = tutti_bits_of_f32(scaled);
    const float shift = tutti_f32_of_bits(
        tutti_pick_bits((bits & 0x7fffffff) < 0x4b000000, 0x4b000000 | (bits & 0x80000000), 0));
    const int64_t whole = (int64_t)(scaled + shift - shift);
    memcpy(lane, &whole, sizeof whole);
}

static void doubles_to_lanes(const uint8_t *elements, uint8_t *lanes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const double scaled = tutti_f64_of_bits(tutti_load_uint64_t(elements + 8 * i)) * 0x1p64;
        const double shift =
            __builtin_fabs(scaled) < 0x1p52 ? __builtin_copysign(0x1p52, scaled) : 0;
        const tutti_i128 whole = (tutti_i128)(scaled + shift - shift);
        memcpy(lanes + sizeof whole * i, &whole, sizeof whole);
    }
}

void tutti_to_lanes(tutti_fixed_form form, const uint8_t *elements, uint8_t *lanes, size_t count)
{
    const uint64_t rules = tutti_enter_default_float_rules();
    const float scale = power_of_two(form.fraction_bits);
    if (form.type < TUTTI_F16)
        tutti_copy(lanes, elements, count * tutti_type_bytes(form.type));
    else if (form.type == TUTTI_F64)
        doubles_to_lanes(elements, lanes, count);
    else if (form.type == TUTTI_F32)
        for (size_t i = 0; i < count; i++)
            store_single_as_lane(tutti_f32_of_bits(tutti_load_uint32_t(elements + 4 * i)) * scale,
                                 lanes + 8 * i);
    else
        for (size_t i = 0; i < count; i++) {
            const uint16_t half = tutti_load_uint16_t(elements + 2 * i);
            store_single_as_lane(
                (form.type == TUTTI_F16 ? tutti_widen_f16(half) : tutti_widen_bf16(half)) * scale,
                lanes + 8 * i);
        }
    tutti_restore_float_rules(rules);
}

/* Bits that a float cannot hold set its last one, so that rounding it again gives what one rounding
 * of the whole would. */
static float single_rounded_to_odd(uint64_t lane)
{
    const bool negative = lane >> 63;
    uint64_t magnitude = negative ? 0 - lane : lane;
    const int excess = 40 - __builtin_clzll(magnitude | 1);
    if (excess > 0)
        magnitude = (magnitude >> excess | (magnitude << (64 - excess) != 0)) << excess;
    return negative ? -(float)magnitude : (float)magnitude;
}

void tutti_from_lanes(tutti_fixed_form form, const uint8_t *lanes, uint8_t *elements, size_t count)
{
    const uint64_t rules = tutti_enter_default_float_rules();
    const float step = power_of_two(-form.fraction_bits);
    if (form.type < TUTTI_F16)
        tutti_copy(elements, lanes, count * tutti_type_bytes(form.type));
    else if (form.type == TUTTI_F64)
        for (size_t i = 0; i < count; i++)
            memcpy(elements + 8 * i,
                   &(double){(double)tutti_load_tutti_i128(lanes + 16 * i) * 0x1p-64}, 8);
    else if (form.type == TUTTI_F32)
        for (size_t i = 0; i < count; i++)
            memcpy(elements + 4 * i,
                   &(float){(float)(int64_t)tutti_load_uint64_t(lanes + 8 * i) * step}, 4);
    else
        for (size_t i = 0; i < count; i++) {
            const float value = single_rounded_to_odd(tutti_load_uint64_t(lanes + 8 * i)) * step;
            const uint16_t half =
                form.type == TUTTI_F16 ? tutti_narrow_f16(value) : tutti_narrow_bf16(value);
            memcpy(elements + 2 * i, &half, sizeof half);
        }
    tutti_restore_float_rules(rules);
}
