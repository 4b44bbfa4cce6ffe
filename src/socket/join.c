/* Reaches the tracker and asks for a seat, again and again until it answers. */
#include "socket/rank.h"

#include "base/net.h"

#include <stdlib.h>

enum { DIAL_MS = 5000, OCCUPANT_ANSWER_MS = 900, FIRST_PAUSE_MS = 5, LONGEST_PAUSE_MS = 250 };

static void fail_joining(tutti_socket_rank *self, tutti_status status)
{
    const tutti_cause cause = tutti_make_cause(status, TUTTI_NO_RANK, "%s", tutti_last_error());
    tutti_session_fail(self->watch.session,
                       self->port_taken.status != TUTTI_OK ? &self->port_taken : &cause);
}

static tutti_status ask_for_seat(tutti_socket_rank *self, const char *near)
{
    const tutti_session *session = self->watch.session;
    const tutti_config *config = &session->config;
    tutti_frame frame = {.type = TUTTI_FRAME_JOIN};
    tutti_claim *claim = &frame.join.claim;
    tutti_door_close(&self->door);
    TUTTI_TRY(tutti_door_open(&self->door, config, near, &frame.join.where));
    if (config->text[TUTTI_KEY_TOKEN])
        memcpy(frame.join.token, config->text[TUTTI_KEY_TOKEN],
               strlen(config->text[TUTTI_KEY_TOKEN]));
    memcpy(claim->job, config->text[TUTTI_KEY_JOB], strlen(config->text[TUTTI_KEY_JOB]));
    _Static_assert(sizeof claim->task > TUTTI_MOST_TASK_BYTES, "a claim holds any task's name");
    if (config->text[TUTTI_KEY_DMLC_TASK_ID])
        tutti_append(claim->task, sizeof claim->task, "%s", config->text[TUTTI_KEY_DMLC_TASK_ID]);
    gethostname(claim->name, sizeof claim->name - 1);
    claim->pid = (uint32_t)getpid();
    claim->rank = session->world.rank;
    claim->world_size = tutti_config_int(config, TUTTI_KEY_WORLD_SIZE, 0);
    claim->peer_timeout_ms = self->watch.limits.peer_timeout_ms;
    tutti_channel_greet(&self->channel, TUTTI_ROLE_RANK);
    tutti_channel_send(&self->channel, &frame);
    return TUTTI_OK;
}

/* If the port is taken, rank 0 asks what listens there: it may be a second rank 0. */
static tutti_status start_own_tracker(tutti_socket_rank *self)
{
    const tutti_status status =
        tutti_tracker_embed(&self->watch.session->config, &self->tracker, &self->channel.fd);
    if (status == TUTTI_ERR_NETWORK && errno == EADDRINUSE) {
        const char *torch_port = getenv("MASTER_PORT");
        const bool torch =
            torch_port && !strcmp(torch_port, tutti_make_phrase("%d", self->address.port).text);
        self->port_taken = tutti_make_cause(
            status, 0, "%s; %s", tutti_last_error(),
            torch ? "torchrun's agent holds MASTER_PORT, so choose another port"
                  : "choose another port, or set tracker=external if a tracker runs there");
        tutti_tracker_stop(self->tracker);
        self->tracker = NULL;
        return TUTTI_OK;
    }
    TUTTI_TRY(status);
    self->world.mesh.tracker_host = tutti_make_phrase("%s", self->address.host);
    TUTTI_TRY(ask_for_seat(self, ""));
    return tutti_tracker_launch(self->tracker);
}

/* False, with the obstacle as the last error, if it is worth trying again. */
static bool dial_tracker(tutti_socket_rank *self)
{
    tutti_session *session = self->watch.session;
    const tutti_patience patience = {
        tutti_watch_attempt_deadline(
            &self->watch, self->port_taken.status != TUTTI_OK ? OCCUPANT_ANSWER_MS : DIAL_MS),
        tutti_session_is_cancelled, session, NULL};
    tutti_address near;
    tutti_address far;
    tutti_status status =
        tutti_dial(self->address.host, self->address.port, &patience, &self->channel.fd);
    if (status != TUTTI_OK && errno != EMFILE && errno != ENFILE && errno != ENOMEM)
        return false;
    if (status == TUTTI_OK && tutti_socket_ends(self->channel.fd, &near, &far) != TUTTI_OK)
        return false;
    if (status == TUTTI_OK) {
        /* On the tracker's host, others reach this rank wherever they reach the tracker. */
        const tutti_phrase own_host = tutti_address_host(&near);
        self->world.mesh.tracker_host = tutti_address_host(&far);
        const bool beside_tracker = tutti_address_is_loopback(&near) ||
                                    !strcmp(own_host.text, self->world.mesh.tracker_host.text);
        status = ask_for_seat(self, beside_tracker ? "" : own_host.text);
    }
    if (status != TUTTI_OK)
        fail_joining(self, status);
    return status == TUTTI_OK;
}

static tutti_status check_tracker_preamble(const tutti_socket_rank *self, tutti_reader body)
{
    tutti_preamble preamble;
    tutti_get_bytes(&body, &preamble, sizeof preamble);
    if (!tutti_preamble_has_role(&preamble, TUTTI_ROLE_TRACKER))
        return TUTTI_FAIL(TUTTI_ERR_NETWORK,
                          "what listens at %s is not a tutti tracker; check address and backend",
                          self->watch.session->config.text[TUTTI_KEY_ADDRESS]);
    if (preamble.version != TUTTI_WIRE_VERSION)
        return TUTTI_FAIL(
            TUTTI_ERR_UNSUPPORTED,
            "%s speaks version %d of the socket protocol, and this rank speaks version "
            "%d; run the same release of tutti everywhere",
            self->watch.server.text, preamble.version, TUTTI_WIRE_VERSION);
    return TUTTI_OK;
}

static void take_first_frame(tutti_socket_rank *self, uint32_t type, tutti_reader body)
{
    tutti_frame frame;
    const bool sound = tutti_decode_frame(type, body, &frame);
    const bool refused = sound && type == TUTTI_FRAME_VERDICT && frame.cause.status != TUTTI_OK;
    if (self->port_taken.status != TUTTI_OK && refused && frame.cause.culprit == 0)
        self->port_taken = frame.cause;
    if (self->port_taken.status != TUTTI_OK)
        fail_joining(self, TUTTI_ERR_NETWORK);
    else if (refused)
        tutti_session_fail(self->watch.session, &frame.cause);
    else if (sound && type == TUTTI_FRAME_ADMIT)
        tutti_watch_accept_terms(&self->watch, frame.clocks.peer_timeout_ms,
                                 frame.clocks.timeout_ms);
    else
        tutti_watch_lose_server(&self->watch, tutti_why_connection_ended(EPROTO));
}

/* Leaves an obstacle as the last error, unless the rank is admitted or has failed. */
static void await_admission(tutti_socket_rank *self)
{
    const char *silence = "it takes the connection, but does not answer";
    const int64_t deadline_ms =
        self->port_taken.status != TUTTI_OK ? tutti_now_ms() + OCCUPANT_ANSWER_MS : INT64_MAX;
    while (!self->watch.admitted && tutti_now_ms() < deadline_ms &&
           tutti_watch_keep_trying(&self->watch, silence)) {
        uint32_t type;
        tutti_reader body;
        tutti_status status;
        tutti_channel_flush(&self->channel);
        switch (tutti_channel_listen(&self->channel, TUTTI_MOST_FRAME_BYTES, &type, &body)) {
        case TUTTI_HEARD_NOTHING:
            poll(&(struct pollfd){.fd = self->channel.fd, .events = POLLIN}, 1, TUTTI_TICK_MS);
            break;
        case TUTTI_HEARD_PREAMBLE:
            status = check_tracker_preamble(self, body);
            if (status != TUTTI_OK)
                fail_joining(self, status);
            break;
        case TUTTI_HEARD_FRAME:
            take_first_frame(self, type, body);
            break;
        case TUTTI_HEARD_END:
            tutti_set_error(
                "it hung up without an answer (%s); an aggregator needs backend=federated",
                tutti_channel_why_it_ended(&self->channel));
            return;
        }
    }
}

bool tutti_join_tracker(tutti_socket_rank *self)
{
    tutti_session *session = self->watch.session;
    if (session->world.rank == 0 && self->watch.server_rank == 0) {
        const tutti_status status = start_own_tracker(self);
        if (status != TUTTI_OK) {
            fail_joining(self, status);
            return false;
        }
    }
    for (int pause_ms = FIRST_PAUSE_MS;;
         pause_ms += pause_ms < LONGEST_PAUSE_MS ? pause_ms / 2 : 0) {
        if (self->tracker || dial_tracker(self))
            await_admission(self);
        if (self->watch.admitted)
            return true;
        const tutti_phrase obstacle = tutti_make_phrase("%s", tutti_last_error());
        if (!tutti_watch_keep_trying(&self->watch, obstacle.text))
            return false;
        if (self->tracker || self->port_taken.status != TUTTI_OK) {
            fail_joining(self, TUTTI_FAIL(TUTTI_ERR_NETWORK, "this process's tracker failed: %s",
                                          obstacle.text));
            return false;
        }
        tutti_channel_close(&self->channel);
        poll(&(struct pollfd){.fd = session->service_bell, .events = POLLIN}, 1, pause_ms);
    }
}
