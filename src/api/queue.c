#include "api/queue.h"

#include <poll.h>
#include <stdlib.h>

struct tutti_queue {
    tutti_comm *comm;
    unsigned fork_generation;
    tutti_thread worker;
    int work_bell;
    int news_bell; /* what tutti_fd returns */

    pthread_mutex_t lock;
    pthread_cond_t completed;
    tutti_request *first, *last; /* pending; the worker runs the first */
    int holds;                   /* the communicator's, and one for each request until its wait */
    int unclaimed;               /* requests that are complete, and have not been waited for */
    bool closing, watched, failure_is_told;
    char failure[TUTTI_MESSAGE_BYTES]; /* the message of the requests that failed */
};

static bool queue_has_news(const tutti_queue *queue)
{
    return queue->unclaimed > 0 || queue->failure_is_told;
}

static void tell_news(const tutti_queue *queue)
{
    if (queue->watched && queue_has_news(queue))
        tutti_bell_ring(queue->news_bell);
}

static void run_first_request(tutti_queue *queue)
{
    tutti_request *request = queue->first;
    pthread_mutex_unlock(&queue->lock);
    request->status = tutti_comm_run_call(queue->comm, &request->call, &request->placement);
    pthread_mutex_lock(&queue->lock);
    if (request->status != TUTTI_OK)
        tutti_copy_line(queue->failure, sizeof queue->failure, tutti_last_error());
    for (; request->refusals_after > 0; request->refusals_after--)
        tutti_history_skip(&queue->comm->group->history);
    queue->first = request->next;
    queue->unclaimed++;
    atomic_store(&request->done, true);
    tell_news(queue);
    pthread_cond_broadcast(&queue->completed);
}

static void await_work(tutti_queue *queue)
{
    const tutti_session *session = queue->comm->session;
    if (!queue->failure_is_told && tutti_session_failure(session) != TUTTI_OK) {
        queue->failure_is_told = true;
        tell_news(queue);
    }
    struct pollfd bells[] = {
        {.fd = queue->work_bell, .events = POLLIN},
        {.fd = queue->failure_is_told ? -1 : session->failure_bell, .events = POLLIN}};
    pthread_mutex_unlock(&queue->lock);
    if (poll(bells, TUTTI_COUNT_OF(bells), -1) > 0 && bells[0].revents)
        tutti_bell_silence(queue->work_bell);
    pthread_mutex_lock(&queue->lock);
}

static void *work_through_queue(void *argument)
{
    tutti_queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    while (!queue->closing) {
        if (queue->first)
            run_first_request(queue);
        else
            await_work(queue);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

tutti_status tutti_queue_open(tutti_comm *comm)
{
    if (comm->queue)
        return TUTTI_OK;
    tutti_queue *queue = malloc(sizeof *queue);
    if (!queue)
        return TUTTI_OUT_OF_MEMORY();
    *queue = (tutti_queue){
        .comm = comm, .fork_generation = comm->fork_generation, .news_bell = -1, .holds = 1};
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->completed, NULL);
    tutti_status status = tutti_bell_open(&queue->work_bell);
    if (status == TUTTI_OK)
        status = tutti_bell_open(&queue->news_bell);
    if (status == TUTTI_OK)
        status = tutti_thread_start(&queue->worker, work_through_queue, queue);
    if (status == TUTTI_OK)
        comm->queue = queue;
    else
        tutti_queue_close(queue);
    return status;
}

/* Call with the lock. */
static void unlock_and_release_queue(tutti_queue *queue)
{
    const bool is_last = --queue->holds == 0;
    pthread_mutex_unlock(&queue->lock);
    if (!is_last)
        return;
    pthread_cond_destroy(&queue->completed);
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

void tutti_queue_close(tutti_queue *queue)
{
    if (!queue)
        return;
    pthread_mutex_lock(&queue->lock);
    queue->closing = true;
    queue->watched = false;
    pthread_mutex_unlock(&queue->lock);
    if (queue->worker.started)
        tutti_bell_ring(queue->work_bell);
    tutti_thread_join(&queue->worker);
    tutti_close(&queue->work_bell);
    tutti_close(&queue->news_bell);
    pthread_mutex_lock(&queue->lock);
    unlock_and_release_queue(queue);
}

void tutti_queue_add(tutti_queue *queue, tutti_request *request)
{
    request->queue = queue;
    pthread_mutex_lock(&queue->lock);
    const bool was_idle = !queue->first;
    *(was_idle ? &queue->first : &queue->last->next) = request;
    queue->last = request;
    queue->holds++;
    pthread_mutex_unlock(&queue->lock);
    if (was_idle)
        tutti_bell_ring(queue->work_bell);
}

bool tutti_queue_defer_refusal(tutti_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    const bool is_busy = queue->first != NULL;
    if (is_busy)
        queue->last->refusals_after++;
    pthread_mutex_unlock(&queue->lock);
    return is_busy;
}

void tutti_queue_drain(tutti_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    while (queue->first)
        pthread_cond_wait(&queue->completed, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}

int tutti_queue_descriptor(tutti_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->failure_is_told |= tutti_session_failure(queue->comm->session) != TUTTI_OK;
    queue->watched = true;
    tell_news(queue);
    pthread_mutex_unlock(&queue->lock);
    return queue->news_bell;
}

static bool request_is_inherited(const tutti_request *request)
{
    return request->queue->fork_generation != tutti_fork_generation();
}

bool tutti_done(const tutti_request *request)
{
    return !request || request_is_inherited(request) || atomic_load(&request->done);
}

tutti_status tutti_wait(tutti_request *request)
{
    if (!request)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "wait: the request is NULL");
    if (request_is_inherited(request))
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT,
                          "wait: a forked child cannot use its parent's request");
    tutti_queue *queue = request->queue;
    pthread_mutex_lock(&queue->lock);
    while (!atomic_load(&request->done))
        pthread_cond_wait(&queue->completed, &queue->lock);
    const tutti_status status = request->status;
    if (status != TUTTI_OK)
        tutti_set_error("%s", queue->failure);
    queue->unclaimed--;
    queue->failure_is_told |= status != TUTTI_OK;
    if (queue->watched && !queue_has_news(queue))
        tutti_bell_silence(queue->news_bell);
    unlock_and_release_queue(queue);
    free(request);
    return status;
}
