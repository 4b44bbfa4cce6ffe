/* A party that a test steers. It joins, obeys a line at a time, and finalizes at the end of its
 * input. It answers each with a line, which after a failure is the status and the message. */
#include <tutti.h>

#include <stdio.h>
#include <string.h>

static tutti_status obey(tutti_comm *comm, const char *order)
{
    int sum = tutti_rank(comm) + 1;
    tutti_status status;
    if (!strncmp(order, "abort ", 6)) {
        tutti_abort(comm, order + 6);
        status = tutti_health(comm, NULL);
    } else if (!strncmp(order, "print ", 6)) {
        status = tutti_print(comm, order + 6);
    } else if (!strncmp(order, "share ", 6)) {
        char text[64];
        snprintf(text, sizeof text, "%s", order + 6);
        status = tutti_broadcast(comm, text, sizeof text, TUTTI_U8, 0);
    } else {
        status = tutti_allreduce(comm, &sum, &sum, 1, TUTTI_I32, TUTTI_SUM);
    }
    if (status == TUTTI_OK)
        printf("%d\n", sum);
    return status;
}

int main(void)
{
    tutti_comm *comm;
    char order[512];
    setvbuf(stdout, NULL, _IOLBF, 0);
    tutti_status status = tutti_init(NULL, &comm);
    if (status == TUTTI_OK)
        printf("rank %d of %d\n", tutti_rank(comm), tutti_world_size(comm));
    while (status == TUTTI_OK && fgets(order, sizeof order, stdin))
        status = obey(comm, order);
    if (status == TUTTI_OK)
        status = tutti_disconnect(comm);
    printf("%s %s\n", tutti_status_name(status), status == TUTTI_OK ? "" : tutti_last_error());
    tutti_finalize(comm);
    return status != TUTTI_OK;
}
