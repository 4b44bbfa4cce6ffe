/* Starts local ranks, waits for them, and leaves none of them or their descendants behind. */
#ifndef TUTTI_CLI_CHILDREN_H
#define TUTTI_CLI_CHILDREN_H

#include "base/error.h"

#include <signal.h>
#include <stdbool.h>
#include <sys/resource.h>

enum { MOST_INHERITED_CHILDREN = 16 };

typedef struct {
    pid_t pid;  /* 0 once it has ended */
    int status; /* as a shell gives it; 0 also if it was ended from here */
} child_rank;

typedef struct {
    child_rank *ranks;
    int count, running;
    int first_failed; /* a rank, or TUTTI_NO_RANK */
    int interruption; /* the signal that this process got, or 0 */
    bool ending;

    sigset_t awaited, inherited_mask;
    struct rlimit inherited_files;
    pid_t inherited[MOST_INHERITED_CHILDREN]; /* the shell's, such as the reader of >(...) */
} children;

/* Takes a zeroed struct. Call it before any thread starts. */
TUTTI_MUST_USE tutti_status prepare_children(children *group, int most);

/* Starts the next rank. If the program cannot be run, errno says why. */
TUTTI_MUST_USE tutti_status start_child(children *group, char **command, const char *config);

/* Until all have ended, one has failed and the others have had their time, or a signal comes. */
void await_children(children *group);
void end_children(children *group);

#endif
