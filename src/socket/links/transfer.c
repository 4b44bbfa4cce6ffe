/* Moves every leg in turn, and waits when none can move: it spins, then yields, then sleeps. */
#include "socket/links/hello.h"

#include "base/clock.h"
#include "base/net.h"

#include <sched.h>

enum {
    EAGER_ROUNDS = 16,      /* of spinning without a pause, which takes longer than a cache miss */
    CLOCK_EVERY = 64,       /* rounds of spinning */
    SPIN_NS = 30 * 1000,    /* before it yields, in case the peer shares this core after all */
    AWAKE_NS = 2000 * 1000, /* before it sleeps */
    FIRST_NAP_MS = 1,
    NAP_MS = 100,
    WATCHED_BELLS = 2,
    MOST_WATCHED = 64,       /* a transfer with more stuck legs than this naps briefly instead */
    FOLLOW_GRAIN_BYTES = 64, /* a follower moves by whole elements and cache lines */
    COPY_BYTES = 32 * 1024
};

typedef struct {
    unsigned rounds;
    int naps;
    bool yields, drowsy;
    int64_t since_ns;
} idle_spell;

static inline size_t leg_limit(const tutti_leg *leg)
{
    if (!leg->follows || leg->follows->complete)
        return leg->nbytes;
    return tutti_min_size(leg->nbytes, leg->follows->done & ~(size_t)(FOLLOW_GRAIN_BYTES - 1));
}

static inline bool leg_is_held_back(const tutti_leg *leg, size_t limit)
{
    return limit == leg->done && limit < leg->nbytes;
}

static inline tutti_link *link_of_leg(const tutti_mesh *mesh, const tutti_leg *leg)
{
    return atomic_load_explicit(&mesh->links[leg->peer], memory_order_acquire);
}

static tutti_move move_copy(tutti_leg *leg, size_t limit)
{
    const size_t nbytes =
        tutti_min_size(limit - leg->done, leg->follows ? TUTTI_CHUNK_BYTES : COPY_BYTES);
    if (nbytes > 0)
        tutti_copy(leg->to + leg->done, leg->from + leg->done, nbytes);
    leg->done += nbytes;
    leg->complete = leg->done == leg->nbytes;
    return nbytes > 0 || leg->complete ? TUTTI_MOVE_SOME : TUTTI_MOVE_NONE;
}

__attribute__((always_inline)) static inline tutti_move move_leg_up_to(const tutti_mesh *mesh,
                                                                       tutti_leg *leg, size_t limit)
{
    if (leg->kind == TUTTI_LEG_COPY)
        return move_copy(leg, limit);
    tutti_link *link = leg->link;
    if (!link)
        return TUTTI_MOVE_NONE;
    const bool sends = leg->kind == TUTTI_LEG_SEND;
    const tutti_leg **turn = sends ? &link->sender : &link->receiver;
    if (!*turn)
        *turn = leg;
    if (*turn != leg || leg_is_held_back(leg, limit))
        return TUTTI_MOVE_NONE;

    tutti_move move;
    if (link->segment)
        move = sends ? tutti_shm_send(mesh, link, leg, limit)
                     : tutti_shm_receive(mesh, link, leg, limit);
    else
        move = sends ? tutti_tcp_send(mesh, link, leg, limit)
                     : tutti_tcp_receive(mesh, link, leg, limit);
    if (move == TUTTI_MOVE_SOME && leg->opened && leg->done == leg->nbytes) {
        leg->complete = true;
        *turn = NULL;
    }
    return move;
}

/* Turns *base so that *base + `done` is in host memory, and lowers *limit to the end of that. */
static bool borrow_for_leg(tutti_staging *staging, uint8_t **base, size_t done, size_t *limit,
                           bool writes)
{
    tutti_window window = {*base + done, *limit - done};
    if (staging->borrow(staging, &window, writes) != TUTTI_OK)
        return false;
    *base = window.bytes - done;
    *limit = done + window.nbytes;
    return true;
}

__attribute__((noinline)) static tutti_move move_staged_leg(const tutti_mesh *mesh, tutti_leg *leg,
                                                            size_t limit)
{
    const tutti_leg given = *leg;
    uint8_t *from = tutti_offset(leg->from, 0);
    uint8_t *to = leg->to;
    if (limit > leg->done &&
        ((from && !borrow_for_leg(mesh->staging, &from, leg->done, &limit, false)) ||
         (to && !borrow_for_leg(mesh->staging, &to, leg->done, &limit, true))))
        return TUTTI_MOVE_UNSTAGED;
    leg->from = from;
    leg->to = to;
    const tutti_move move = move_leg_up_to(mesh, leg, limit);
    leg->from = given.from;
    leg->to = given.to;
    return move;
}

static inline tutti_move move_leg(const tutti_mesh *mesh, tutti_leg *leg)
{
    const size_t limit = leg_limit(leg);
    return mesh->staging ? move_staged_leg(mesh, leg, limit) : move_leg_up_to(mesh, leg, limit);
}

/* Backwards, so that a link which comes up meanwhile never reaches a leg before an earlier one. */
static inline bool find_links(const tutti_mesh *mesh, tutti_leg *legs, int count)
{
    bool all = true;
    for (tutti_leg *leg = legs + count; leg-- > legs;) {
        if (!leg->link && leg->kind != TUTTI_LEG_COPY) {
            leg->link = link_of_leg(mesh, leg);
            all &= leg->link != NULL;
        }
    }
    return all;
}

static tutti_status dial_missing_links(tutti_mesh *mesh, const tutti_leg *legs, int count)
{
    for (const tutti_leg *leg = legs; leg < legs + count; leg++)
        if (leg->kind != TUTTI_LEG_COPY && leg->peer < mesh->rank && !link_of_leg(mesh, leg))
            TUTTI_TRY(tutti_dial_link(mesh, leg->peer));
    return TUTTI_OK;
}

static tutti_status report_broken_link(tutti_mesh *mesh, int peer, const char *how)
{
    const tutti_cause cause = tutti_make_cause(TUTTI_ERR_PEER, peer, "%s", how);
    return tutti_group_raise(mesh->group, TUTTI_REMARK_LINK, &cause);
}

static tutti_caller caller_in_mesh(const tutti_mesh *mesh, int rank, tutti_signature signature)
{
    return (tutti_caller){.rank = tutti_job_rank(mesh->group, rank),
                          .rank_in_group = rank,
                          .name = tutti_site_of(&mesh->roster, rank)->name,
                          .signature = signature};
}

static tutti_status report_foreign_message(tutti_mesh *mesh, const tutti_leg *leg)
{
    tutti_group *group = mesh->group;
    const tutti_call_record *own = &group->history.current;
    const tutti_envelope *arrived = &leg->link->arrived.envelope;
    const tutti_caller self = caller_in_mesh(mesh, mesh->rank, own->signature);
    const tutti_caller peer = caller_in_mesh(mesh, leg->peer, arrived->call.signature);
    if (!memcmp(&arrived->call, own, sizeof *own)) {
        const size_t width = tutti_type_bytes((tutti_type)(own->signature.type_and_op >> 4));
        const tutti_cause cause = tutti_counts_differ(
            own->number, &group->label, peer, arrived->nbytes / width, self, leg->nbytes / width);
        return tutti_group_raise(group, TUTTI_REMARK_DIFFER, &cause);
    }
    /* An earlier call may be the first to differ. The tracker finds it; this is if it does not. */
    const tutti_cause cause = tutti_make_cause(
        TUTTI_ERR_MISMATCH, leg->peer, "the calls of ranks %d and %d differ at or before call %s",
        self.rank, peer.rank, tutti_describe_number(own->number, &group->label).text);
    return tutti_group_raise(group, TUTTI_REMARK_DIVERGED, &cause);
}

static tutti_status report_failed_move(tutti_mesh *mesh, const tutti_leg *leg, tutti_move move)
{
    if (move == TUTTI_MOVE_UNSTAGED)
        return tutti_session_raise_fault(mesh->session, TUTTI_ERR_DEVICE);
    if (move == TUTTI_MOVE_FOREIGN)
        return report_foreign_message(mesh, leg);
    return report_broken_link(mesh, leg->peer, tutti_why_connection_ended(leg->link->error));
}

static bool leg_awaits_its_link(const tutti_leg *leg)
{
    return !leg->complete && leg->link &&
           (leg->link->sender == leg || leg->link->receiver == leg) &&
           !leg_is_held_back(leg, leg_limit(leg));
}

static tutti_status nap_on_links(tutti_mesh *mesh, const tutti_leg *legs, int count, int nap_ms)
{
    struct pollfd watched[WATCHED_BELLS + MOST_WATCHED] = {
        {.fd = mesh->group->bell, .events = POLLIN},
        {.fd = mesh->session->failure_bell, .events = POLLIN}};
    const tutti_leg *owners[WATCHED_BELLS + MOST_WATCHED];
    nfds_t used = WATCHED_BELLS;
    for (const tutti_leg *leg = legs; leg < legs + count; leg++) {
        if (!leg_awaits_its_link(leg))
            continue;
        if (used == TUTTI_COUNT_OF(watched)) {
            nap_ms = FIRST_NAP_MS;
            break;
        }
        const bool writes = leg->kind == TUTTI_LEG_SEND && !leg->link->segment;
        owners[used] = leg;
        watched[used++] = (struct pollfd){.fd = leg->link->fd, .events = writes ? POLLOUT : POLLIN};
    }
    poll(watched, used, nap_ms);
    if (watched[0].revents)
        tutti_bell_silence(mesh->group->bell);
    for (nfds_t i = WATCHED_BELLS; i < used; i++) {
        tutti_link *link = owners[i]->link;
        const int64_t silence_ms = mesh->roster.peer_timeout_ms;
        if (link->segment && watched[i].revents)
            tutti_shm_take_wake(link);
        else if (!link->segment && !watched[i].revents && tutti_tcp_is_dead(link, silence_ms))
            return report_broken_link(
                mesh, owners[i]->peer,
                tutti_make_phrase("no answer for %s", tutti_describe_duration(silence_ms).text)
                    .text);
    }
    return TUTTI_OK;
}

static inline void relax_processor(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

/* Sleeping takes two rounds: one asks the peers for a wake-up, and the next naps if the legs are
 * still stuck after that. */
static tutti_status bide_time(tutti_mesh *mesh, const tutti_leg *legs, int count, idle_spell *spell)
{
    const int64_t now_ns = tutti_now_ns();
    if (spell->since_ns == 0)
        spell->since_ns = now_ns;
    if (now_ns - spell->since_ns < AWAKE_NS) {
        spell->yields = mesh->crowded || now_ns - spell->since_ns >= SPIN_NS;
        if (spell->yields)
            sched_yield();
        return TUTTI_OK;
    }
    spell->yields = true;
    spell->drowsy = !spell->drowsy;
    if (!spell->drowsy)
        return nap_on_links(mesh, legs, count, spell->naps++ == 0 ? FIRST_NAP_MS : NAP_MS);
    for (const tutti_leg *leg = legs; leg < legs + count; leg++)
        if (leg_awaits_its_link(leg) && leg->link->segment && tutti_shm_ask_for_wake(leg->link))
            spell->naps = 0;
    return TUTTI_OK;
}

tutti_status tutti_transfer(tutti_mesh *mesh, tutti_leg *legs, int count)
{
    bool linked = find_links(mesh, legs, count);
    if (!linked)
        TUTTI_TRY(dial_missing_links(mesh, legs, count));
    mesh->traffic.steps++;
    idle_spell spell = {.yields = mesh->crowded};
    for (int open = count;;) {
        bool moved = false;
        linked = linked || find_links(mesh, legs, count);
        for (tutti_leg *leg = legs; leg < legs + count; leg++) {
            const tutti_move move = leg->complete ? TUTTI_MOVE_NONE : move_leg(mesh, leg);
            if (move == TUTTI_MOVE_NONE)
                continue;
            if (move != TUTTI_MOVE_SOME)
                return report_failed_move(mesh, leg, move);
            moved = true;
            open -= leg->complete;
            if (leg->complete && leg->kind == TUTTI_LEG_SEND) {
                mesh->traffic.messages++;
                mesh->traffic.bytes += leg->nbytes;
            }
        }
        if (moved) {
            tutti_history_note_progress(&mesh->group->history);
            spell = (idle_spell){.yields = mesh->crowded};
        }
        if (open == 0)
            return TUTTI_OK;
        TUTTI_TRY(tutti_session_failure(mesh->session));
        if (!moved && (spell.yields || ++spell.rounds % CLOCK_EVERY == 0))
            TUTTI_TRY(bide_time(mesh, legs, count, &spell));
        else if (!moved && spell.rounds > EAGER_ROUNDS)
            relax_processor();
    }
}
