/* Keeps fedavg's state in a file. docs/examples.md gives the format. */
#ifndef CHECKPOINT_H
#define CHECKPOINT_H

#include "network.h"

#include <stdint.h>

typedef struct {
    /* What the run is. A file that differs in any of these belongs to another run. */
    network net; /* its shape */
    uint64_t local_steps;
    double learning_rate;
    uint64_t names;         /* a checksum of the columns' names */
    uint64_t sites, rows;   /* of the whole job */
    double *means, *scales; /* of each column over all sites, the label included */

    uint64_t round; /* how many rounds net.weights has behind it */
    char error[1024];
} checkpoint;

/* Takes the round and the weights from the file, if there is one. False, with state->error, if it
 * is unreadable, damaged or of another run. It never changes the file. */
bool checkpoint_load(checkpoint *state, const char *path);

/* Replaces the file in one step, so a crash at any moment leaves the old one or the new one. Ranks
 * may share a path. False, with state->error, on failure. */
bool checkpoint_save(checkpoint *state, const char *path, int rank);

#endif
