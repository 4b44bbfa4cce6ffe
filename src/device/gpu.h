/* Selecting a GPU, and telling whose memory an address is. */
#ifndef TUTTI_DEVICE_GPU_H
#define TUTTI_DEVICE_GPU_H

#include "device/driver.h"

typedef struct {
    tutti_cu_context context; /* the primary one, which the CUDA runtime shares; NULL for no GPU */
    int ordinal;
} tutti_gpu;

/* Loads the driver. Fails if there is none, or no GPU. */
TUTTI_MUST_USE tutti_status tutti_count_gpus(int *count);

/* What tutti_set_device last selected on this thread. */
tutti_gpu tutti_thread_gpu(void);

/* Between these two the GPU is current on this thread, whichever was before and is again after.
 * tutti_gpu_leave passes `status` through. */
TUTTI_MUST_USE tutti_status tutti_gpu_enter(const tutti_gpu *gpu);
tutti_status tutti_gpu_leave(tutti_status status);

/* Refuses a buffer, by its `name`, that lies on another GPU or runs past its device memory. */
TUTTI_MUST_USE tutti_status tutti_gpu_locate(const tutti_gpu *gpu, const char *name,
                                             const void *buffer, size_t nbytes, bool *on_device);

#endif
