/* The two ways to write a config: key=value pairs, or one flat JSON object. */
#ifndef TUTTI_BASE_CONFIG_SYNTAX_H
#define TUTTI_BASE_CONFIG_SYNTAX_H

#include "base/config_keys.h"

typedef tutti_status (*tutti_pair_handler)(void *context, tutti_key key, const char *value);

/* Hands over each pair in turn. `file`, unless NULL, is named in errors with the line. */
TUTTI_MUST_USE tutti_status tutti_config_scan(const char *text, const char *file,
                                              tutti_pair_handler handle, void *context);

#endif
