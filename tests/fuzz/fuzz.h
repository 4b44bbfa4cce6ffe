/* What the libFuzzer targets share. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "base/collective.h"
#include "socket/cursor.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t nbytes);

static inline void fuzz_require(bool holds)
{
    if (!holds)
        abort();
}

static inline unsigned fuzz_choice(tutti_reader *input, unsigned choices)
{
    return (unsigned)tutti_get_number(input, 1, UINT8_MAX) % choices;
}

/* A length byte, then as many of those bytes as are left. */
static inline tutti_reader fuzz_piece(tutti_reader *input)
{
    const size_t wanted = fuzz_choice(input, 256);
    const tutti_reader piece = {.at = input->at, .left = tutti_min_size(wanted, input->left)};
    input->at += piece.left;
    input->left -= piece.left;
    return piece;
}

#endif
