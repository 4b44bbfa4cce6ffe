/* What the examples share: ending a job well, and checking their input. Copy it with them. */
#ifndef COMMON_H
#define COMMON_H

#include "csv.h"

#include <tutti.h>

#include <stdint.h>

/* Each example defines it. It begins every message. */
extern const char *const program_name;

/* Joins the job that TUTTI_CONFIG describes, on whichever backend, or exits. */
tutti_comm *join_job(void);

/* Prints the reason, ends the job on every rank so that none waits for this one, and exits. The
 * other ranks and the server see the reason, so keep data out of it. `comm` may be NULL. */
_Noreturn void fail(tutti_comm *comm, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Fails with tutti's message unless `status` is TUTTI_OK. */
void check(tutti_comm *comm, tutti_status status);

/* Zeroed memory, or fails. */
void *allocate(tutti_comm *comm, size_t count, size_t size);

/* Ends the job like fail(), but returns its status. tutti_last_error() then has the reason. */
tutti_status end_job(tutti_comm *comm, const char *reason);

/* A collective. Sums over columns that differ would be nonsense, so that ends the job. */
tutti_status compare_columns(tutti_comm *comm, const csv_table *data);

/* The command-line argument `name`, from 1 to `most`. Exits with status 2 on anything else. */
size_t parse_count(const char *name, const char *text, size_t most);

/* The 64-bit FNV-1a hash. It notices accidents, not forgery. */
uint64_t checksum(const void *bytes, size_t nbytes);

/* The program's exit status, which is a failure if standard output could not be written. */
int finish_output(void);

#endif
