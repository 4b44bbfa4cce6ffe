/* The native methods of tutti.Native, but for the collectives. */
#include "jvm/glue.h"

#include "base/config.h"

#include <stdlib.h>

/* NULL, with an OutOfMemoryError pending, if it fails. */
static jbyteArray text_to_java(JNIEnv *env, const char *text)
{
    const jsize length = text ? (jsize)strlen(text) : 0;
    jbyteArray bytes = text ? (*env)->NewByteArray(env, length) : NULL;
    if (bytes)
        (*env)->SetByteArrayRegion(env, bytes, 0, length, (const jbyte *)text);
    return bytes;
}

/* A copy, which holds nothing in the heap still. */
static tutti_status text_from_java(JNIEnv *env, jbyteArray bytes, char **text)
{
    const jsize length = (*env)->GetArrayLength(env, bytes);
    *text = malloc((size_t)length);
    if (!*text)
        return TUTTI_OUT_OF_MEMORY();
    (*env)->GetByteArrayRegion(env, bytes, 0, length, (jbyte *)*text);
    return TUTTI_OK;
}

void tutti_jvm_check(JNIEnv *env, jclass native, tutti_status status)
{
    if (status == TUTTI_OK || (*env)->ExceptionCheck(env))
        return;
    jbyteArray message = text_to_java(env, tutti_last_error());
    jmethodID fail = message ? (*env)->GetStaticMethodID(env, native, "fail", "(I[B)V") : NULL;
    if (fail)
        (*env)->CallStaticVoidMethod(env, native, fail, (jint)status, message);
}

jlong Java_tutti_Native_create(JNIEnv *env, jclass native, jbyteArray config)
{
    char *text;
    tutti_comm *comm = NULL;
    tutti_status status = text_from_java(env, config, &text);
    if (status == TUTTI_OK)
        status = tutti_create(text, &comm);
    free(text);
    tutti_jvm_check(env, native, status);
    return (jlong)comm;
}

void Java_tutti_Native_connect(JNIEnv *env, jclass native, jlong comm)
{
    tutti_jvm_check(env, native, tutti_connect(tutti_jvm_pointer(comm)));
}

void Java_tutti_Native_disconnect(JNIEnv *env, jclass native, jlong comm)
{
    tutti_jvm_check(env, native, tutti_disconnect(tutti_jvm_pointer(comm)));
}

/* It has disconnected, so it has no more to wait for or to report. */
void Java_tutti_Native_free(JNIEnv *env, jclass native, jlong comm)
{
    (void)env, (void)native;
    tutti_finalize(tutti_jvm_pointer(comm));
}

void Java_tutti_Native_abort(JNIEnv *env, jclass native, jlong comm, jbyteArray reason)
{
    char *text;
    (void)native;
    const bool has_reason = text_from_java(env, reason, &text) == TUTTI_OK;
    tutti_abort(tutti_jvm_pointer(comm), has_reason ? text : NULL);
    free(text);
}

void Java_tutti_Native_checkHealth(JNIEnv *env, jclass native, jlong comm)
{
    tutti_jvm_check(env, native, tutti_health(tutti_jvm_pointer(comm), NULL));
}

jint Java_tutti_Native_rank(JNIEnv *env, jclass native, jlong comm)
{
    (void)env, (void)native;
    return tutti_rank(tutti_jvm_pointer(comm));
}

jint Java_tutti_Native_worldSize(JNIEnv *env, jclass native, jlong comm)
{
    (void)env, (void)native;
    return tutti_world_size(tutti_jvm_pointer(comm));
}

jbyteArray Java_tutti_Native_rankName(JNIEnv *env, jclass native, jlong comm, jint rank)
{
    (void)native;
    return text_to_java(env, tutti_rank_name(tutti_jvm_pointer(comm), rank));
}

jbyteArray Java_tutti_Native_setting(JNIEnv *env, jclass native, jlong comm, jbyteArray key)
{
    char *name;
    const tutti_status status = text_from_java(env, key, &name);
    jbyteArray value = text_to_java(env, tutti_setting(tutti_jvm_pointer(comm), name));
    free(name);
    tutti_jvm_check(env, native, status);
    return value;
}

void Java_tutti_Native_print(JNIEnv *env, jclass native, jlong comm, jbyteArray line)
{
    char *text;
    tutti_status status = text_from_java(env, line, &text);
    if (status == TUTTI_OK)
        status = tutti_print(tutti_jvm_pointer(comm), text);
    free(text);
    tutti_jvm_check(env, native, status);
}

void Java_tutti_Native_setDevice(JNIEnv *env, jclass native, jint ordinal)
{
    tutti_jvm_check(env, native, tutti_set_device(ordinal));
}

jlong Java_tutti_Native_startServer(JNIEnv *env, jclass native, jbyteArray config)
{
    char *text;
    tutti_server *server = NULL;
    tutti_status status = text_from_java(env, config, &text);
    if (status == TUTTI_OK)
        status = tutti_server_start(text, &server);
    free(text);
    tutti_jvm_check(env, native, status);
    return (jlong)server;
}

jbyteArray Java_tutti_Native_serverAddress(JNIEnv *env, jclass native, jlong server)
{
    (void)native;
    return text_to_java(env, tutti_server_address(tutti_jvm_pointer(server)));
}

jbyteArray Java_tutti_Native_serverSetting(JNIEnv *env, jclass native, jbyteArray config,
                                           jbyteArray key)
{
    char *text;
    char *name = NULL;
    tutti_config settled = {0};
    tutti_status status = text_from_java(env, config, &text);
    if (status == TUTTI_OK)
        status = text_from_java(env, key, &name);
    if (status == TUTTI_OK)
        status = tutti_config_for_server(text, &settled);
    const tutti_key known = status == TUTTI_OK ? tutti_key_named(name) : TUTTI_KEY_COUNT;
    jbyteArray value = text_to_java(env, known < TUTTI_KEY_COUNT ? settled.text[known] : NULL);
    tutti_config_free(&settled);
    free(name);
    free(text);
    tutti_jvm_check(env, native, status);
    return value;
}

jboolean Java_tutti_Native_awaitJob(JNIEnv *env, jclass native, jlong server, jdouble seconds)
{
    const tutti_status status = tutti_server_wait(tutti_jvm_pointer(server), seconds);
    if (status == TUTTI_PENDING)
        return JNI_FALSE;
    tutti_jvm_check(env, native, status);
    return JNI_TRUE;
}

void Java_tutti_Native_stopServer(JNIEnv *env, jclass native, jlong server)
{
    (void)env, (void)native;
    tutti_server_stop(tutti_jvm_pointer(server));
}
