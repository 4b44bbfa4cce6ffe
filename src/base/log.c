#include "base/log.h"

#include "base/text.h"
#include "base/thread.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { LOG_LINE_BYTES = 2 * TUTTI_MESSAGE_BYTES };

/* Held while the callback runs, so that the host may free `user` once it has replaced it. */
static pthread_rwlock_t log_sink_lock = PTHREAD_RWLOCK_INITIALIZER;
static void (*log_sink)(void *user, tutti_log_level level, const char *line);
static void *log_sink_user;

void tutti_set_log(void (*write)(void *user, tutti_log_level level, const char *line), void *user)
{
    pthread_rwlock_wrlock(&log_sink_lock);
    log_sink = write;
    log_sink_user = user;
    pthread_rwlock_unlock(&log_sink_lock);
}

/* One write, so that ranks do not interleave, and past stdio, whose lock the host may hold. */
static void write_to_standard_error(tutti_log_level level, const char *line)
{
    static const char *const labels[] = {"error: ", "warning: ", "", "debug: "};
    char text[LOG_LINE_BYTES + 32];
    const int length = snprintf(text, sizeof text, "tutti: %s%s\n", labels[level], line);

    sigset_t broken_pipe;
    sigset_t before;
    sigset_t pending;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    sigpending(&pending);
    ssize_t written;
    do
        written = write(STDERR_FILENO, text, (size_t)length);
    while (written < 0 && errno == EINTR);
    if (written < 0 && errno == EPIPE && !sigismember(&pending, SIGPIPE))
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    tutti_restore_signals(&before);
}

void tutti_log(tutti_verbosity verbosity, tutti_log_level level, const char *format, ...)
{
    if ((int)level >= (int)verbosity)
        return;
    char text[LOG_LINE_BYTES];
    char line[LOG_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    tutti_copy_line(line, sizeof line, text);

    pthread_rwlock_rdlock(&log_sink_lock);
    if (log_sink)
        log_sink(log_sink_user, level, line);
    else
        write_to_standard_error(level, line);
    pthread_rwlock_unlock(&log_sink_lock);
}

void tutti_log_printed(tutti_verbosity verbosity, const char *who, const char *text)
{
    if (verbosity != TUTTI_SHOW_NOTHING)
        tutti_log(TUTTI_SHOW_INFO, TUTTI_LOG_INFO, "%s says: %s", who, text);
}
