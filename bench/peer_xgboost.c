/* XGBoost's federated client, through the C interface of its wheel. XGBOOST_SETTINGS is JSON. */
#include "peer.h"

#include <stdio.h>
#include <stdlib.h>

enum { XGBOOST_FLOAT = 1, XGBOOST_DOUBLE = 2, XGBOOST_MAX = 0, XGBOOST_SUM = 2 };

const char *XGBGetLastError(void);
int XGCommunicatorInit(const char *settings);
int XGCommunicatorFinalize(void);
int XGCommunicatorGetRank(void);
int XGCommunicatorGetWorldSize(void);
int XGCommunicatorAllreduce(void *data, size_t count, int type, int op);

static void check(int result)
{
    if (result != 0) {
        fprintf(stderr, "%s\n", XGBGetLastError());
        exit(EXIT_FAILURE);
    }
}

void peer_start(int *rank, int *size)
{
    check(XGCommunicatorInit(getenv("XGBOOST_SETTINGS")));
    *rank = XGCommunicatorGetRank();
    *size = XGCommunicatorGetWorldSize();
}

void peer_prepare(size_t count)
{
    (void)count;
}

double peer_largest(double value)
{
    check(XGCommunicatorAllreduce(&value, 1, XGBOOST_DOUBLE, XGBOOST_MAX));
    return value;
}

bool peer_run(const peer_call *call)
{
    if (call->kind == BARRIER)
        peer_largest(0);
    else if (call->kind == ALLREDUCE)
        check(XGCommunicatorAllreduce(call->recv, call->count, XGBOOST_FLOAT, XGBOOST_SUM));
    return call->kind == BARRIER || call->kind == ALLREDUCE;
}

void peer_stop(void)
{
    check(XGCommunicatorFinalize());
}
