/* A party that a test steers. It joins, obeys a line at a time, and finalizes at the end of its
 * input. It answers each with a line, which after a failure is the status and the message. */
#include <tutti.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BYTES = 1 << 20 };

static tutti_status call_by_name(tutti_comm *comm, const char *name, void *send, void *recv,
                                 size_t count, tutti_type type, tutti_op op)
{
    if (!strcmp(name, "allreduce"))
        return tutti_allreduce(comm, recv, recv, count, type, op);
    if (!strcmp(name, "reduce"))
        return tutti_reduce(comm, send, recv, count, type, op, 0);
    if (!strcmp(name, "reduce_scatter"))
        return tutti_reduce_scatter(comm, send, recv, count, type, op);
    if (!strcmp(name, "broadcast"))
        return tutti_broadcast(comm, recv, count, type, 0);
    if (!strcmp(name, "allgather"))
        return tutti_allgather(comm, send, recv, count, type);
    if (!strcmp(name, "gather"))
        return tutti_gather(comm, send, recv, count, type, 0);
    if (!strcmp(name, "scatter"))
        return tutti_scatter(comm, send, recv, count, type, 0);
    return tutti_alltoall(comm, send, recv, count, type);
}

/* "NAME TYPE OP COUNT BYTES HEX": a call with root 0 on that input. Prints so many bytes of `recv`.
 */
static tutti_status make_call(tutti_comm *comm, char *order)
{
    static _Alignas(8) unsigned char send[MOST_BYTES];
    static _Alignas(8) unsigned char recv[MOST_BYTES];
    char *at = strchr(order, ' ');
    *at++ = '\0';
    size_t numbers[4];
    for (int i = 0; i < 4; i++)
        numbers[i] = strtoul(at, &at, 10);
    for (size_t i = 0; i < MOST_BYTES && at[2 * i + 1] > ' '; i++)
        send[i] = recv[i] =
            (unsigned char)strtoul((char[]){at[2 * i + 1], at[2 * i + 2], 0}, NULL, 16);
    const tutti_status status = call_by_name(comm, order, send, recv, numbers[2],
                                             (tutti_type)numbers[0], (tutti_op)numbers[1]);
    for (size_t i = 0; status == TUTTI_OK && i <= numbers[3]; i++)
        printf(i < numbers[3] ? "%02x" : "\n", recv[i]);
    return status;
}

static tutti_status obey(tutti_comm *comm, char *order, tutti_comm **group)
{
    if (!strncmp(order, "call ", 5))
        return make_call(comm, order + 5);
    int sum = tutti_rank(comm) + 1;
    tutti_status status;
    if (!strncmp(order, "abort ", 6)) {
        tutti_abort(comm, order + 6);
        status = tutti_health(comm, NULL);
    } else if (!strncmp(order, "split ", 6)) {
        status = tutti_split(comm, (int)strtol(order + 6, NULL, 10), 0, group);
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
    tutti_comm *group = NULL; /* which gets the orders after a split */
    static char order[2 * MOST_BYTES + 512];
    setvbuf(stdout, NULL, _IOLBF, 0);
    tutti_status status = tutti_init(NULL, &comm);
    if (status == TUTTI_OK)
        printf("rank %d of %d\n", tutti_rank(comm), tutti_world_size(comm));
    while (status == TUTTI_OK && fgets(order, sizeof order, stdin))
        status = obey(group ? group : comm, order, &group);
    if (status == TUTTI_OK && group)
        status = tutti_disconnect(group);
    if (status == TUTTI_OK)
        status = tutti_disconnect(comm);
    printf("%s %s\n", tutti_status_name(status), status == TUTTI_OK ? "" : tutti_last_error());
    tutti_finalize(group);
    tutti_finalize(comm);
    return status != TUTTI_OK;
}
