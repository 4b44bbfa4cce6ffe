#include <stdio.h>
#include <tutti.h>

int main(void)
{
    tutti_comm *comm;
    if (tutti_init(NULL, &comm) != TUTTI_OK) { /* the config comes from TUTTI_CONFIG */
        fprintf(stderr, "%s\n", tutti_last_error());
        return 1;
    }
    float value = (float)tutti_rank(comm) + 1;
    if (tutti_allreduce(comm, &value, &value, 1, TUTTI_F32, TUTTI_SUM) == TUTTI_OK)
        printf("rank %d: %g\n", tutti_rank(comm), value);
    else
        fprintf(stderr, "%s\n", tutti_last_error());
    return tutti_finalize(comm) != TUTTI_OK;
}
