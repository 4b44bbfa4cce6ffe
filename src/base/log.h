/* The process's log: standard error, or the host's callback. */
#ifndef TUTTI_BASE_LOG_H
#define TUTTI_BASE_LOG_H

#include "base/error.h"

/* The `log` key. Each value lets one more level through. */
typedef enum {
    TUTTI_SHOW_NOTHING,
    TUTTI_SHOW_ERRORS,
    TUTTI_SHOW_WARNINGS,
    TUTTI_SHOW_INFO,
    TUTTI_SHOW_DEBUG
} tutti_verbosity;

void tutti_log(tutti_verbosity verbosity, tutti_log_level level, const char *format, ...)
    TUTTI_PRINTF(3);

/* A line from tutti_print, which the program asked for: only log=off hides it. */
void tutti_log_printed(tutti_verbosity verbosity, const char *who, const char *text);

#endif
