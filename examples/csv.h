/* Reads a table of numbers from a CSV file, as spreadsheets save them: with or without a byte-order
 * mark, in UTF-8 or UTF-16, with any line ends, quotes, commas, semicolons or tabs, decimal points
 * or decimal commas, blank rows, and a title above the header. */
#ifndef CSV_H
#define CSV_H

#include <stdbool.h>
#include <stddef.h>

enum { CSV_PATH_BYTES = 4096 };

typedef struct {
    size_t columns, rows;
    size_t skipped; /* rows with a missing value: an empty field, ?, NA, N/A, #N/A or NULL */
    char **names;
    double *values; /* row after row */
    /* "FILE:LINE: cause". It never shows a value, so it is safe to pass to other sites. */
    char error[1024];
} csv_table;

/* In `pattern`, {rank} stands for `rank`. The caller frees the table whether or not this succeeds.
 */
bool csv_read(const char *pattern, int rank, csv_table *table);
void csv_free(csv_table *table);

/* The same, but skips no row: a missing value becomes NAN. */
bool csv_read_with_gaps(const char *pattern, int rank, csv_table *table);

/* Writes `pattern` to `path` with `rank` in place of {rank}. False if that is too long. */
bool csv_path(const char *pattern, int rank, char path[CSV_PATH_BYTES]);

#endif
