/* usage: results FOLDER
 * Reduces the same inputs with every type and operation, and leaves each rank's raw results in
 * FOLDER/RANK, for comparison between machines. */
#include "support/reference.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Odd counts reach the vector loops and their tails, in the small and the large algorithms. */
enum { FEW = 203, MANY = 40009 };

static void require(bool holds, const char *complaint)
{
    if (!holds) {
        fprintf(stderr, "%s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

static void write_result(tutti_comm *comm, tutti_type type, tutti_op op, size_t count, FILE *out)
{
    static uint64_t data[MANY];
    const size_t width = width_of(type);
    for (size_t i = 0; i < count; i++) {
        const uint64_t bits = sample_element(type, op, tutti_rank(comm), i);
        memcpy((char *)data + i * width, &bits, width);
    }
    require(tutti_allreduce(comm, data, data, count, type, op) == TUTTI_OK, tutti_last_error());
    require(fwrite(data, width, count, out) == count, "cannot write the results");
}

int main(int argc, char **argv)
{
    char path[4096];
    tutti_comm *comm;
    require(argc == 2, "usage: results FOLDER");
    require(tutti_init(NULL, &comm) == TUTTI_OK, tutti_last_error());
    snprintf(path, sizeof path, "%s/%d", argv[1], tutti_rank(comm));
    FILE *out = fopen(path, "wb");
    require(out, "cannot create a file in that folder");
    for (tutti_type type = TUTTI_I8; type <= TUTTI_F64; type++) {
        for (tutti_op op = TUTTI_SUM; op <= TUTTI_BXOR; op++) {
            if (type >= TUTTI_F16 ? op > TUTTI_AVG : op == TUTTI_AVG)
                continue;
            write_result(comm, type, op, FEW, out);
            write_result(comm, type, op, MANY, out);
        }
    }
    require(fclose(out) == 0, "cannot write the results");
    require(tutti_finalize(comm) == TUTTI_OK, tutti_last_error());
    return EXIT_SUCCESS;
}
