#ifndef TUTTI_BASE_LAUNCHER_H
#define TUTTI_BASE_LAUNCHER_H

#include "base/config.h"

/* Fills a missing rank and world_size from the innermost launcher's variables. *source names the
 * launcher if it filled any, and is NULL otherwise. */
TUTTI_MUST_USE tutti_status tutti_ask_launcher(tutti_config *config, const char **source);

/* This process's position on its host, as the innermost launcher gives it, or 0. */
int tutti_local_rank(void);

#endif
