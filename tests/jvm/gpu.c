/* The native methods of tutti.testing.Gpu. */
#include "device/program.h"

#include <jni.h>
#include <string.h>

JNIEXPORT jint Java_tutti_testing_Gpu_current(JNIEnv *env, jclass gpu);
JNIEXPORT jint Java_tutti_testing_Gpu_contexts(JNIEnv *env, jclass gpu);
JNIEXPORT jlong Java_tutti_testing_Gpu_upload(JNIEnv *env, jclass gpu, jobject buffer);
JNIEXPORT void Java_tutti_testing_Gpu_take(JNIEnv *env, jclass gpu, jlong address, jobject buffer);

jint Java_tutti_testing_Gpu_current(JNIEnv *env, jclass gpu)
{
    (void)env, (void)gpu;
    return current_gpu();
}

jint Java_tutti_testing_Gpu_contexts(JNIEnv *env, jclass gpu)
{
    (void)env, (void)gpu;
    return (jint)gpus_with_context();
}

jlong Java_tutti_testing_Gpu_upload(JNIEnv *env, jclass gpu, jobject buffer)
{
    (void)gpu;
    const size_t nbytes = (size_t)(*env)->GetDirectBufferCapacity(env, buffer);
    uint8_t *memory = device_allocate(nbytes);
    device_write(memory, (*env)->GetDirectBufferAddress(env, buffer), nbytes);
    return (jlong)memory;
}

void Java_tutti_testing_Gpu_take(JNIEnv *env, jclass gpu, jlong address, jobject buffer)
{
    uint8_t *memory;
    (void)gpu;
    memcpy(&memory, &address, sizeof memory);
    device_read((*env)->GetDirectBufferAddress(env, buffer), memory,
                (size_t)(*env)->GetDirectBufferCapacity(env, buffer));
    device_free(memory);
}
