/* Text helpers that ignore the host's locale. */
#ifndef TUTTI_BASE_TEXT_H
#define TUTTI_BASE_TEXT_H

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* A few words returned by value, for use as an argument: printf("%s", describe(x).text). */
typedef struct {
    char text[384];
} tutti_phrase;

tutti_phrase tutti_make_phrase(const char *format, ...) TUTTI_PRINTF(1);
tutti_phrase tutti_describe_duration(int64_t ms);

/* Appends to the string in `buffer`, cutting what does not fit. */
void tutti_append(char *buffer, size_t capacity, const char *format, ...) TUTTI_PRINTF(3);

/* Copies `text` as one line: control characters and line breaks, Unicode's too, become spaces, and
 * a cut falls between UTF-8 characters. It may copy in place. Safe in a signal handler. */
void tutti_copy_line(char *buffer, size_t capacity, const char *text);

bool tutti_equal_ignoring_case(const char *a, const char *b);

/* Decimal digits alone, with a value of at most `most`. */
bool tutti_parse_whole(const char *text, int64_t most, int64_t *value);

/* Edits between two words, where swapping neighbours is one. Looks at 63 characters of each. */
int tutti_edit_distance(const char *a, const char *b);

/* Returns the bytes taken from a text that is not empty. One that is not UTF-8 reads as U+FFFD. */
size_t tutti_decode_utf8(const char *text, uint32_t *code_point);
/* Writes 1 to 4 bytes and returns how many. */
size_t tutti_encode_utf8(uint32_t code_point, char *out);

static inline char tutti_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static inline bool tutti_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

#endif
