/* A rank in C, for the job in which MixedJobTest is another. It prints the bits that it gets. */
#include <tutti.h>

#include <stdio.h>

int main(int argc, char **argv)
{
    tutti_comm *comm;
    tutti_status status = tutti_init(argc > 1 ? argv[1] : NULL, &comm);
    float sum = 1.0F / (float)(3 + 4 * tutti_rank(comm));
    char word[32] = "";
    if (status == TUTTI_OK)
        status = tutti_allreduce(comm, &sum, &sum, 1, TUTTI_F32, TUTTI_SUM);
    if (status == TUTTI_OK)
        status = tutti_broadcast(comm, word, sizeof word - 1, TUTTI_U8, 1);
    if (status == TUTTI_OK)
        status = tutti_barrier(comm);
    printf("%a %s\n", (double)sum, status == TUTTI_OK ? word : tutti_last_error());
    return tutti_finalize(comm) != TUTTI_OK || status != TUTTI_OK;
}
