/* What the native methods of tutti.Native share. Every byte[] that Java passes ends in a NUL. */
#ifndef TUTTI_JVM_GLUE_H
#define TUTTI_JVM_GLUE_H

#include "base/error.h"

#include <stdbool.h>
#include <string.h>
#include <tutti_Native.h>

static inline void *tutti_jvm_pointer(jlong handle)
{
    void *pointer;
    memcpy(&pointer, &handle, sizeof pointer);
    return pointer;
}

/* Unless `status` is TUTTI_OK, throws it with the last error. Make no JNI call afterwards. */
void tutti_jvm_check(JNIEnv *env, jclass native, tutti_status status);

#endif
