/* The commands of the tutti program. Each takes the words after its name, and returns the exit
 * status. */
#ifndef TUTTI_CLI_CLI_H
#define TUTTI_CLI_CLI_H

#include "base/config.h"

enum { EXIT_USAGE = 2 };

typedef struct {
    const char *name, *summary, *help;
    int (*run)(int count, char **words);
} cli_command;

extern const cli_command run_command, serve_command, bench_command;
extern const cli_command check_command, status_command, cancel_command, pki_command;

/* arguments.c */

/* Reads KEY=VALUE words into a zeroed config. A value may hold spaces, as the shell took its
 * quotes. */
TUTTI_MUST_USE tutti_status read_key_words(int count, char **words, tutti_config *config);
/* The keys that `audience` takes, as a config string that the caller frees. For TUTTI_FOR_ALL it
 * still names the `config` file, and otherwise it holds that file's keys. */
TUTTI_MUST_USE tutti_status write_config(const tutti_config *config, tutti_audience audience,
                                         char **text);

/* Both of the above, for the library to read. */
TUTTI_MUST_USE tutti_status config_of_words(int count, char **words, char **text);

/* Prints the last error, and returns the exit status for it. */
int report_failure(const char *command, tutti_status status);

/* A server holds a descriptor for each rank. */
void raise_descriptor_limit(void);

/* throwaway.c: certificates in memory, which end with this process. */

typedef struct throwaway_authority throwaway_authority;

TUTTI_MUST_USE tutti_status open_throwaway_authority(throwaway_authority **authority);
/* Sets ca, cert and key. */
TUTTI_MUST_USE tutti_status certify(const throwaway_authority *authority, const char *name,
                                    bool serves, tutti_config *config);
void close_throwaway_authority(throwaway_authority *authority);

#endif
