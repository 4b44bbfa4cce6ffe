/* The backend between organisations. Each party dials out to an aggregator, over mutual TLS. */
#ifndef TUTTI_FEDERATED_FEDERATED_H
#define TUTTI_FEDERATED_FEDERATED_H

#include "base/backend.h"

extern const tutti_backend tutti_party_backend;
extern const tutti_server_backend tutti_aggregator_backend;

/* In the order in which they are tested. */
typedef enum {
    TUTTI_CHECK_FILES,
    TUTTI_CHECK_KEY,
    TUTTI_CHECK_CHAIN,
    TUTTI_CHECK_DATES,
    TUTTI_CHECK_NAME,
    TUTTI_CHECK_PROXY,
    TUTTI_CHECK_TCP,
    TUTTI_CHECK_SERVER,
    TUTTI_CHECK_ADMISSION,
    TUTTI_CHECK_VERSION,
    TUTTI_CHECK_ROUND_TRIP,
    TUTTI_CHECK_STEPS
} tutti_check_step;

typedef enum {
    TUTTI_GRADE_PASSED,
    TUTTI_GRADE_SKIPPED,
    TUTTI_GRADE_DOUBTFUL,
    TUTTI_GRADE_FAILED
} tutti_check_grade;

typedef void tutti_check_listener(tutti_check_step step, tutti_check_grade grade, const char *text);

/* Tests a party's set-up without joining its job, and stops at the first failure. Call it with
 * SIGPIPE blocked or ignored. */
TUTTI_MUST_USE tutti_status tutti_check_party(const tutti_config *config,
                                              tutti_check_listener *listener);

#endif
