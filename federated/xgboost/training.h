/* The one training that an aggregator serves at a time. XGBoost's clients neither join nor leave: a
 * training starts with a call numbered 0, and is over when the next starts or all have hung up. */
#ifndef TUTTI_FEDERATED_XGBOOST_TRAINING_H
#define TUTTI_FEDERATED_XGBOOST_TRAINING_H

#include "base/clock.h"
#include "federated/server/protocol.h"
#include "federated/xgboost/request.h"

typedef struct tutti_training tutti_training;

/* A unary call that has not been answered. */
typedef struct tutti_xgboost_call {
    tutti_training *training;
    struct tutti_xgboost_call *next;
    tutti_stream *stream;
    tutti_endpoint connection; /* the client's end */
    tutti_applicant applicant;
    tutti_xgboost_request request;
} tutti_xgboost_call;

typedef struct {
    bool taken;
    tutti_xgboost_call *waiting;
    tutti_applicant applicant;
    tutti_endpoint connection;
    tutti_endpoint former_connection; /* in the training before */
    int fd;                           /* gRPC's socket for `connection`, or -1 if it is unknown */
    int64_t connected_ms;             /* when that was last seen open */
} tutti_xgboost_seat;

struct tutti_training {
    tutti_venue *venue;
    tutti_clocks limits;
    tutti_awake_clock clock;
    tutti_xgboost_call *calls;

    int size;          /* 0 between trainings */
    uint64_t sequence; /* of the call that is open, or comes next */
    int waiting;
    int64_t waiting_since_ms, ticked_ms;
    tutti_cause former_outcome;
    tutti_xgboost_seat seats[TUTTI_MOST_PARTIES];
};

/* As the log, the audit and `tutti cancel` know it. */
#define TUTTI_TRAINING_NAME "xgboost"

/* Each of these may answer any call, and free it. */

/* `read` is the outcome of reading its request. */
void tutti_training_take(tutti_xgboost_call *call, tutti_status read);
void tutti_training_lose(tutti_xgboost_call *call);
void tutti_training_end(tutti_training *training, const tutti_cause *outcome);
void tutti_training_tick(tutti_training *training);
void tutti_training_review(tutti_training *training);

/* Answers a call that has no seat. */
void tutti_xgboost_refuse(tutti_xgboost_call *call, const tutti_cause *why);
int tutti_size_of_next_training(const tutti_training *training);
/* "rank 2 (zurich)" */
tutti_phrase tutti_describe_seat(const tutti_training *training, int rank);

#endif
