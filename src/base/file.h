#ifndef TUTTI_BASE_FILE_H
#define TUTTI_BASE_FILE_H

#include "base/error.h"

/* Reads a text file of at most `most_bytes` as UTF-8, without its byte-order mark. UTF-16 with a
 * mark is converted. The caller frees *text. A bad file is TUTTI_ERR_CONFIG. */
TUTTI_MUST_USE tutti_status tutti_read_text_file(const char *path, size_t most_bytes, char **text);

#endif
