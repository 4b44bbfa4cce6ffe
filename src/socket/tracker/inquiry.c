#include "socket/tracker/inquiry.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PROBES_PER_TICK = 16 };

typedef struct {
    bool reports_changed;
    tutti_guest *witnesses[2]; /* two ranks known to differ, or NULL */
    tutti_guest *answered;     /* the witness whose calls are in `testimony` */
    tutti_recall testimony;
    tutti_guest *by_progress[];
} job_inquiry;

tutti_status tutti_inquiry_open(tutti_job *job)
{
    job_inquiry *inquiry = calloc(1, sizeof *inquiry + (size_t)job->size * sizeof(tutti_guest *));
    if (!inquiry)
        return TUTTI_OUT_OF_MEMORY();
    for (int rank = 0; rank < job->size; rank++)
        inquiry->by_progress[rank] = tutti_guest_of(job->members[rank]);
    job->state = inquiry;
    return TUTTI_OK;
}

static void ask_to_recall(tutti_guest *guest, uint64_t number, int depth)
{
    tutti_channel_send(
        &guest->channel,
        &(tutti_frame){.type = TUTTI_FRAME_RECALL, .recall = {.number = number, .depth = depth}});
}

static void call_witnesses(job_inquiry *inquiry, tutti_guest *a, tutti_guest *b, uint64_t number)
{
    inquiry->witnesses[0] = a;
    inquiry->witnesses[1] = b;
    ask_to_recall(a, number, TUTTI_HISTORY_CALLS);
    ask_to_recall(b, number, TUTTI_HISTORY_CALLS);
}

void tutti_inquiry_note_report(tutti_guest *guest, const tutti_report *report)
{
    job_inquiry *inquiry = guest->member.job->state;
    if (!inquiry)
        return;
    if (report->last.number != guest->member.report.last.number) {
        guest->vouched_for = false;
        guest->outrun_by = NULL;
        guest->outrun_reports = 0;
        inquiry->reports_changed = true;
    } else if (guest->outrun_by && !report->finished && !inquiry->witnesses[0]) {
        /* Only refused calls take a rank further past a call than it remembers while another is
         * still in it. The second report proves that the other is: the first may be old. */
        if (++guest->outrun_reports == 1)
            tutti_registry_ping(&guest->desk->registry, &guest->member);
        else
            call_witnesses(inquiry, guest, guest->outrun_by, report->last.number);
    }
}

void tutti_inquiry_suspect(tutti_guest *guest, int peer)
{
    const tutti_job *job = guest->member.job;
    if (job->running && peer >= 0 && peer < job->size)
        tutti_registry_ping(&guest->desk->registry, job->members[peer]);
}

static int compare_progress(const void *left, const void *right)
{
    const tutti_member *a = &(*(tutti_guest *const *)left)->member;
    const tutti_member *b = &(*(tutti_guest *const *)right)->member;
    if (a->report.last.number != b->report.last.number)
        return a->report.last.number < b->report.last.number ? -1 : 1;
    return a->rank - b->rank;
}

void tutti_inquiry_compare(tutti_job *job)
{
    job_inquiry *inquiry = job->state;
    if (!inquiry || !inquiry->reports_changed || inquiry->witnesses[0])
        return;
    inquiry->reports_changed = false;
    qsort(inquiry->by_progress, (size_t)job->size, sizeof(tutti_guest *), compare_progress);
    tutti_guest *behind = inquiry->by_progress[0];
    for (int i = 1, probes = 0; i < job->size; i++) {
        tutti_guest *guest = inquiry->by_progress[i];
        const tutti_call_record *call = &behind->member.report.last;
        if (guest->member.report.last.number == call->number) {
            if (guest->member.report.last.hash == call->hash)
                continue;
            call_witnesses(inquiry, behind, guest, call->number);
            return;
        }
        if (call->number > 0 && !behind->vouched_for) {
            if (guest->probed || probes++ >= PROBES_PER_TICK) {
                inquiry->reports_changed = true;
            } else {
                behind->vouched_for = guest->probed = true;
                guest->probed_for = behind->member.rank;
                guest->probed_call = *call;
                ask_to_recall(guest, call->number, 1);
            }
        }
        behind = guest;
    }
}

static void take_probe_answer(job_inquiry *inquiry, tutti_guest *guest, const tutti_recall *history)
{
    tutti_guest *behind = tutti_guest_of(guest->member.job->members[guest->probed_for]);
    guest->probed = false;
    if (history->count == 1 && history->calls[0].hash != guest->probed_call.hash)
        call_witnesses(inquiry, behind, guest, guest->probed_call.number);
    else if (history->count == 0 && behind->member.report.last.number == history->number)
        behind->outrun_by = guest;
}

static tutti_cause weigh_testimonies(const tutti_member *a, const tutti_recall *of_a,
                                     const tutti_member *b, const tutti_recall *of_b)
{
    for (int age = (of_a->count < of_b->count ? of_a->count : of_b->count) - 1; age >= 0; age--)
        if (!tutti_same_signature(&of_a->calls[age].signature, &of_b->calls[age].signature))
            return tutti_calls_differ(of_a->calls[age].number,
                                      tutti_member_as_caller(a, of_a->calls[age].signature),
                                      tutti_member_as_caller(b, of_b->calls[age].signature));
    return tutti_make_cause(TUTTI_ERR_MISMATCH, TUTTI_NO_RANK,
                            "the calls of %s and %s differ at or before call #%" PRIu64,
                            tutti_describe_member(a).text, tutti_describe_member(b).text,
                            of_a->number);
}

void tutti_inquiry_take_history(tutti_guest *guest, const tutti_recall *history)
{
    tutti_job *job = guest->member.job;
    job_inquiry *inquiry = job->state;
    if (!inquiry)
        return;
    if (!inquiry->witnesses[0] && guest->probed)
        take_probe_answer(inquiry, guest, history);
    if (history->depth == 1 || (guest != inquiry->witnesses[0] && guest != inquiry->witnesses[1]))
        return;
    if (!inquiry->answered || inquiry->answered == guest) {
        inquiry->answered = guest;
        inquiry->testimony = *history;
        return;
    }
    const tutti_cause cause =
        weigh_testimonies(&inquiry->answered->member, &inquiry->testimony, &guest->member, history);
    tutti_registry_end_job(&guest->desk->registry, job, &cause);
}
