/* How a backend reaches a call's buffers when the processor cannot, because they lie on a GPU.
 *
 * The backend computes addresses in them as usual, and asks here before it touches one. What it
 * sends is therefore what it would send for host buffers, and no other rank can tell. */
#ifndef TUTTI_BASE_STAGING_H
#define TUTTI_BASE_STAGING_H

#include "base/collective.h"
#include "base/error.h"

#include <pthread.h>

enum { TUTTI_MOST_VIEW_BYTES = 256 * 1024 };

typedef struct {
    uint8_t *bytes;
    size_t nbytes;
} tutti_window;

struct tutti_staging {
    /* Points `window` at host memory that stands for it, and may cut it short, between elements.
     * One that is in host memory already stays as it is. The last two windows are valid. */
    tutti_status (*borrow)(tutti_staging *staging, tutti_window *window, bool writes);
    pthread_mutex_t lock; /* for backends that borrow on two threads */
    uint8_t *view;        /* of TUTTI_MOST_VIEW_BYTES */
};

/* These two take the lock, and accept NULL for a call that is not staged. They set the last error
 * if they fail, and the backend must then end the job without using the bytes. */

/* memcpy, where either side may lie in the call's buffers. */
TUTTI_MUST_USE tutti_status tutti_staged_copy(tutti_staging *staging, uint8_t *to,
                                              const uint8_t *from, size_t nbytes);
/* Points *bytes at something readable, until the next view. At most TUTTI_MOST_VIEW_BYTES. */
TUTTI_MUST_USE tutti_status tutti_staged_view(tutti_staging *staging, uint8_t **bytes,
                                              size_t nbytes);

#endif
