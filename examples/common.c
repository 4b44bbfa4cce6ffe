#include "common.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tutti_comm *join_job(void)
{
    tutti_comm *comm;
    check(NULL, tutti_init(NULL, &comm));
    return comm;
}

void fail(tutti_comm *comm, const char *format, ...)
{
    char reason[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s\n", program_name, reason);
    tutti_abort(comm, reason); /* a job that has failed already keeps its first cause */
    tutti_finalize(comm);
    exit(EXIT_FAILURE);
}

void check(tutti_comm *comm, tutti_status status)
{
    if (status != TUTTI_OK)
        fail(comm, "%s", tutti_last_error());
}

void *allocate(tutti_comm *comm, size_t count, size_t size)
{
    void *memory = calloc(count > 0 ? count : 1, size);
    if (!memory)
        fail(comm, "out of memory");
    return memory;
}

tutti_status end_job(tutti_comm *comm, const char *reason)
{
    tutti_abort(comm, reason);
    return tutti_health(comm, NULL);
}

static tutti_status compare_names(tutti_comm *comm, const csv_table *data, uint64_t *expected)
{
    for (size_t i = 0; i < data->columns; i++)
        expected[i] = checksum(data->names[i], strlen(data->names[i]));
    const tutti_status status = tutti_broadcast(comm, expected, data->columns, TUTTI_U64, 0);
    for (size_t i = 0; status == TUTTI_OK && i < data->columns; i++) {
        if (expected[i] != checksum(data->names[i], strlen(data->names[i]))) {
            char reason[512];
            snprintf(reason, sizeof reason,
                     "the sites' columns differ: column %zu is '%s' at rank %d, but not at rank 0",
                     i + 1, data->names[i], tutti_rank(comm));
            return end_job(comm, reason);
        }
    }
    return status;
}

tutti_status compare_columns(tutti_comm *comm, const csv_table *data)
{
    uint64_t columns = data->columns;
    tutti_status status = tutti_broadcast(comm, &columns, 1, TUTTI_U64, 0);
    if (status != TUTTI_OK)
        return status;
    if (columns != data->columns) {
        char reason[128];
        snprintf(reason, sizeof reason,
                 "the sites' columns differ: rank %d has %zu, and rank 0 has %" PRIu64,
                 tutti_rank(comm), data->columns, columns);
        return end_job(comm, reason);
    }
    uint64_t *expected = calloc(data->columns, sizeof *expected);
    status = expected ? compare_names(comm, data, expected) : end_job(comm, "out of memory");
    free(expected);
    return status;
}

size_t parse_count(const char *name, const char *text, size_t most)
{
    const unsigned long long count = strtoull(text, NULL, 10);
    if (text[strspn(text, "0123456789")] || count < 1 || count > most) {
        fprintf(stderr, "%s: %s must be a whole number from 1 to %zu, not '%s'\n", program_name,
                name, most, text);
        exit(2);
    }
    return (size_t)count;
}

uint64_t checksum(const void *bytes, size_t nbytes)
{
    uint64_t sum = 0xcbf29ce484222325;
    for (size_t i = 0; i < nbytes; i++)
        sum = (sum ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return sum;
}

int finish_output(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    fprintf(stderr, "%s: cannot write to standard output\n", program_name);
    return EXIT_FAILURE;
}
