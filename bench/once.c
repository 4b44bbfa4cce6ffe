/* usage: once BYTES CALLS LATE_SECONDS
 *
 * Makes in-place f32 allreduces, the first with the last rank late. Rank 0 prints the seconds that
 * it took to join, and the median call's. */
#include "timing.h"

#include <tutti.h>

#include <stdio.h>
#include <unistd.h>

enum { MOST_CALLS = 100 };

static void check(tutti_status status)
{
    if (status != TUTTI_OK) {
        fprintf(stderr, "%s\n", tutti_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    const size_t count = argc == 4 ? strtoul(argv[1], NULL, 10) / sizeof(float) : 0;
    const size_t calls = argc == 4 ? strtoul(argv[2], NULL, 10) : 0;
    if (count == 0 || calls == 0 || calls > MOST_CALLS)
        return 2;
    tutti_comm *comm;
    double seconds[MOST_CALLS];
    float *data = aligned_floats(count);
    const double start = seconds_now();
    check(tutti_init(NULL, &comm));
    const double joining = seconds_now() - start;
    const int size = tutti_world_size(comm);
    for (size_t call = 0; call < calls; call++) {
        for (size_t i = 0; i < count; i++)
            data[i] = (float)(i % 1021);
        check(tutti_barrier(comm));
        if (call == 0 && tutti_rank(comm) == size - 1)
            sleep((unsigned)strtoul(argv[3], NULL, 10));
        seconds[call] = seconds_now();
        check(tutti_allreduce(comm, data, data, count, TUTTI_F32, TUTTI_SUM));
        seconds[call] = seconds_now() - seconds[call];
        for (size_t i = 0; i < count; i++)
            if (data[i] != (float)(i % 1021 * (size_t)size))
                abort();
    }
    qsort(seconds, calls, sizeof *seconds, compare_doubles);
    if (tutti_rank(comm) == 0)
        printf("%f %f\n", joining, seconds[calls / 2]);
    check(tutti_finalize(comm));
    free(data);
    return 0;
}
