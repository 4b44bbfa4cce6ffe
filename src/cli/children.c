#include "cli/children.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REPORTING_MS = 3000, TERMINATING_MS = 1000, SIGNAL_STATUS = 128 };

static pid_t parent_of(const char *pid)
{
    char text[512];
    int fd = open(tutti_make_phrase("/proc/%s/stat", pid).text, O_RDONLY | O_CLOEXEC);
    const ssize_t length = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
    tutti_close(&fd);
    text[length > 0 ? length : 0] = '\0';
    const char *after_name = strrchr(text, ')');
    return after_name && strlen(after_name) > 4 ? (pid_t)strtol(after_name + 4, NULL, 10) : 0;
}

/* The next child of this process in /proc, or 0. */
static pid_t next_child(DIR *processes)
{
    for (const struct dirent *entry; processes && (entry = readdir(processes));)
        if (tutti_is_digit(entry->d_name[0]) && parent_of(entry->d_name) == getpid())
            return (pid_t)strtol(entry->d_name, NULL, 10);
    return 0;
}

tutti_status prepare_children(children *group, int most)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    group->first_failed = TUTTI_NO_RANK;
    group->ranks = calloc((size_t)most, sizeof *group->ranks);
    if (!group->ranks)
        return TUTTI_OUT_OF_MEMORY();
    getrlimit(RLIMIT_NOFILE, &group->inherited_files);
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&group->awaited);
    sigaddset(&group->awaited, SIGCHLD);
    for (size_t i = 0; i < TUTTI_COUNT_OF(endings); i++) {
        struct sigaction action;
        if (sigaction(endings[i], NULL, &action) == 0 &&
            action.sa_handler != SIG_IGN) /* as under nohup */
            sigaddset(&group->awaited, endings[i]);
    }
    sigprocmask(SIG_BLOCK, &group->awaited, &group->inherited_mask);

    /* A rank's orphans become our children, where they can be found. A process group would do that
     * too, but would cut the ranks off from the terminal. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    DIR *processes = opendir("/proc");
    for (int i = 0; i < MOST_INHERITED_CHILDREN; i++)
        group->inherited[i] = next_child(processes);
    if (processes)
        closedir(processes);
    return TUTTI_OK;
}

/* This process has threads, so only calls that are safe in a signal handler are made here. */
_Noreturn static void become_rank(const children *group, pid_t launcher, char **command,
                                  char **environment, int complaints)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher)
        _exit(EXIT_FAILURE);
    if (group->count > 0) /* standard input is rank 0's */
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    setrlimit(RLIMIT_NOFILE, &group->inherited_files);
    sigprocmask(SIG_SETMASK, &group->inherited_mask, NULL);
    execvpe(command[0], command, environment);
    const int error = errno;
    _exit(write(complaints, &error, sizeof error) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* Our environment, with `setting` in place of TUTTI_CONFIG. */
static char **environment_with(char *setting)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **environment = calloc(count + 2, sizeof(char *));
    for (size_t from = 0, to = 1; environment && from < count; from++)
        if (strncmp(environ[from], "TUTTI_CONFIG=", strlen("TUTTI_CONFIG=")) != 0)
            environment[to++] = environ[from];
    if (environment)
        environment[0] = setting;
    return environment;
}

tutti_status start_child(children *group, char **command, const char *config)
{
    char *setting;
    if (asprintf(&setting, "TUTTI_CONFIG=%s", config) < 0)
        return TUTTI_OUT_OF_MEMORY();
    char **environment = environment_with(setting);
    const pid_t launcher = getpid();
    int complaints[2] = {-1, -1};
    const pid_t pid = environment && pipe2(complaints, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid == 0)
        become_rank(group, launcher, command, environment, complaints[1]);
    int error = pid < 0 ? errno : 0;
    tutti_close(&complaints[1]);
    if (pid > 0) {
        group->ranks[group->count++].pid = pid;
        group->running++;
        if (read(complaints[0], &error, sizeof error) != sizeof error)
            error = 0;
    }
    tutti_close(&complaints[0]);
    free(environment);
    free(setting);
    errno = error;
    return error == 0 ? TUTTI_OK : TUTTI_FAIL_ERRNO("cannot run '%s'", command[0]);
}

static void note_end(children *group, int rank, int status)
{
    child_rank *child = &group->ranks[rank];
    child->pid = 0;
    group->running--;
    if (group->ending)
        return;
    child->status = WIFSIGNALED(status) ? SIGNAL_STATUS + WTERMSIG(status) : WEXITSTATUS(status);
    if (child->status != 0 && group->first_failed == TUTTI_NO_RANK)
        group->first_failed = rank;
}

static void reap_children(children *group, int wait_ms)
{
    const int caught = sigtimedwait(&group->awaited, NULL,
                                    &(struct timespec){wait_ms / 1000, wait_ms % 1000 * 1000000L});
    if (caught > 0 && caught != SIGCHLD)
        group->interruption = caught;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (int rank = 0; rank < group->count; rank++)
            if (group->ranks[rank].pid == pid)
                note_end(group, rank, status);
}

void await_children(children *group)
{
    while (group->running > 0 && !group->interruption && group->first_failed == TUTTI_NO_RANK)
        reap_children(group, 60000);
    const int64_t deadline_ms = tutti_now_ms() + REPORTING_MS;
    while (group->running > 0 && !group->interruption && tutti_now_ms() < deadline_ms)
        reap_children(group, 50);
}

/* Returns how many there are. */
static int signal_children(const children *group, int signal_number)
{
    int count = 0;
    DIR *processes = opendir("/proc");
    for (pid_t pid; (pid = next_child(processes));) {
        bool inherited = false;
        for (int i = 0; i < MOST_INHERITED_CHILDREN; i++)
            inherited |= group->inherited[i] == pid;
        count += !inherited && kill(pid, signal_number) == 0;
    }
    if (processes)
        closedir(processes);
    return count;
}

void end_children(children *group)
{
    const int64_t deadline_ms = tutti_now_ms() + TERMINATING_MS;
    group->ending = true;
    if (signal_children(group, group->interruption ? group->interruption : SIGTERM) == 0)
        return;
    signal_children(group, SIGCONT);
    do
        reap_children(group, 20);
    while (signal_children(group, tutti_now_ms() < deadline_ms ? 0 : SIGKILL) > 0);
}
