#include "device/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

tutti_driver tutti_cuda;
atomic_bool tutti_driver_is_ready;

tutti_status tutti_driver_check(tutti_cu_result result, const char *function)
{
    const char *words = NULL;
    if (result == TUTTI_CU_SUCCESS)
        return TUTTI_OK;
    tutti_cuda.cuGetErrorString(result, &words);
    return TUTTI_FAIL(TUTTI_ERR_DEVICE, "%.*s: %s (CUDA error %u)", (int)strcspn(function, "_"),
                      function, words ? words : "unknown error", result);
}

static tutti_status open_driver_library(void)
{
#define SYMBOL(name, suffix, ...) {#name #suffix, &tutti_cuda.name##suffix},
    static const struct {
        const char *name;
        void *field;
    } symbols[] = {TUTTI_DRIVER_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return TUTTI_FAIL(TUTTI_ERR_DEVICE, "the CUDA driver cannot be loaded: %s", dlerror());
    for (size_t i = 0; i < TUTTI_COUNT_OF(symbols); i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function)
            return TUTTI_FAIL(TUTTI_ERR_DEVICE, "the CUDA driver lacks %s; update it",
                              symbols[i].name);
        memcpy(symbols[i].field, &function, sizeof function);
    }
    return TUTTI_CUDA(cuInit, 0);
}

tutti_status tutti_driver_load(void)
{
    static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&loading);
    const tutti_status status =
        atomic_load(&tutti_driver_is_ready) ? TUTTI_OK : open_driver_library();
    atomic_store(&tutti_driver_is_ready, status == TUTTI_OK);
    pthread_mutex_unlock(&loading);
    return status;
}
