/* Checks what each party announces, and that all announce the same. */
#include "federated/server/exchange.h"

#include "reduce/reduce.h"

#include <inttypes.h>
#include <stdlib.h>

_Static_assert(sizeof(size_t) == sizeof(uint64_t), "counts are read as they come");

static bool lay_out_announced(const uint64_t *counts, size_t given, int size, tutti_type type,
                              size_t *starts, tutti_layout *layout)
{
    layout->starts = starts;
    return given == (size_t)size &&
           tutti_lay_out((const size_t *)counts, size, tutti_type_bytes(type), starts);
}

static bool describe_announced(const Tutti__V1__Call *note, int size, tutti_contribution *input)
{
    const Tutti__V1__Record *wire = note->record;
    if (wire->kind < TUTTI__V1__KIND__ALLREDUCE || wire->kind > TUTTI__V1__KIND__BARRIER ||
        wire->type >= TUTTI_TYPES || wire->op >= TUTTI_OPS ||
        !tutti_op_fits_type((tutti_op)wire->op, (tutti_type)wire->type) ||
        wire->root >= (uint32_t)size)
        return false;
    tutti_collective *call = &input->call;
    *call = (tutti_collective){.kind = (tutti_call_kind)wire->kind,
                               .type = (tutti_type)wire->type,
                               .op = (tutti_op)wire->op,
                               .root = (int)wire->root};
    ptrdiff_t total;
    if (tutti_call_shapes[call->kind].varies
            ? !lay_out_announced(note->counts, note->n_counts, size, call->type, input->starts,
                                 &call->blocks)
            : __builtin_mul_overflow(wire->count, tutti_type_bytes(call->type),
                                     &call->blocks.nbytes) ||
                  __builtin_mul_overflow(call->blocks.nbytes, size, &total))
        return false;
    call->recv_blocks = call->blocks;
    if (call->kind == TUTTI_CALL_ALLTOALLV &&
        !lay_out_announced(note->recv_counts, note->n_recv_counts, size, call->type,
                           input->starts + size + 1, &call->recv_blocks))
        return false;
    const tutti_signature signature = tutti_sign(call, size);
    return tutti_same_signature(&signature, &input->record.signature);
}

static bool is_between_calls(const tutti_contribution *input)
{
    return !input->pending && input->upload.sent == input->upload.total;
}

tutti_status tutti_take_announcement(tutti_delegate *delegate, const Tutti__V1__Call *call)
{
    const tutti_job *job = delegate->member.job;
    tutti_contribution *input = &delegate->input;
    if (!is_between_calls(input) || !call->record || call->record->number <= input->record.number ||
        call->record->number <= input->passed)
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it announced a call out of turn");
    /* Each call starts with a whole window, so credit alone would not bound what is kept for it. */
    if (delegate->line.outbox.nbytes > delegate->window_bytes)
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it does not acknowledge its results");
    if (call->n_counts > 0 && !input->starts &&
        !(input->starts = malloc(2 * ((size_t)job->size + 1) * sizeof(size_t))))
        return TUTTI_OUT_OF_MEMORY();
    if (!tutti_record_from_wire(call->record, &input->record) ||
        !describe_announced(call, job->size, input))
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it announced an impossible call");
    input->pending = true;
    input->passed = input->record.number - 1;
    input->upload = tutti_upload_begin(&input->call, delegate->member.rank, job->size,
                                       ((const tutti_exchange *)job->state)->chunk_bytes);
    input->dealt_with = input->credited = 0;
    return TUTTI_OK;
}

/* A report may overtake its call's announcement, but not that of any call before. Refused calls and
 * finalize have no announcement. */
tutti_status tutti_note_position(tutti_delegate *delegate, const tutti_report *report)
{
    tutti_contribution *input = &delegate->input;
    const tutti_call_record *last = &report->last;
    if (last->number <= input->record.number || last->number <= input->passed)
        return TUTTI_OK;
    if (!is_between_calls(input))
        return TUTTI_FAIL(TUTTI_ERR_PEER, "it left a call that it had not finished");
    input->passed = last->number - (last->signature.kind != TUTTI_CALL_REFUSED);
    if (last->signature.kind == TUTTI_CALL_FINALIZE) {
        input->record = *last;
        input->pending = true;
    }
    return TUTTI_OK;
}

static tutti_caller caller_of(const tutti_delegate *delegate)
{
    return tutti_member_as_caller(&delegate->member, delegate->input.record.signature);
}

/* Signatures hold only a digest of the counts, and none of alltoallv's. */
static bool details_agree(const tutti_job *job, tutti_cause *cause)
{
    const tutti_delegate *first = tutti_delegate_at(job, 0);
    const tutti_call_record *record = &first->input.record;
    const bool pairwise = record->signature.kind == TUTTI_CALL_ALLTOALLV;
    const bool shared = !pairwise && tutti_call_shapes[record->signature.kind].varies;
    const size_t width = tutti_type_bytes(first->input.call.type);
    for (int from = 0; from < job->size; from++) {
        const tutti_delegate *sender = tutti_delegate_at(job, from);
        if (sender->input.record.hash != record->hash ||
            (shared && memcmp(sender->input.starts, first->input.starts,
                              ((size_t)job->size + 1) * sizeof(size_t)) != 0)) {
            *cause = tutti_calls_differ(record->number, caller_of(first), caller_of(sender));
            return false;
        }
        for (int to = 0; pairwise && to < job->size; to++) {
            const tutti_delegate *receiver = tutti_delegate_at(job, to);
            const size_t sent = tutti_block_bytes(&sender->input.call.blocks, to);
            const size_t expected = tutti_block_bytes(&receiver->input.call.recv_blocks, from);
            if (sent != expected) {
                *cause = tutti_counts_differ(record->number, caller_of(sender), sent / width,
                                             caller_of(receiver), expected / width);
                return false;
            }
        }
    }
    return true;
}

bool tutti_seek_agreement(tutti_job *job, tutti_cause *cause)
{
    const tutti_delegate *first = NULL;
    for (int rank = 0; rank < job->size; rank++) {
        const tutti_delegate *delegate = tutti_delegate_at(job, rank);
        if (delegate->input.pending &&
            (!first || delegate->input.record.number < first->input.record.number))
            first = delegate;
    }
    if (!first)
        return true;
    const tutti_call_record *record = &first->input.record;
    int present = 0;
    for (int rank = 0; rank < job->size; rank++) {
        const tutti_contribution *input = &tutti_delegate_at(job, rank)->input;
        const bool here = input->pending && input->record.number == record->number;
        present += here;
        if (here ? tutti_same_signature(&input->record.signature, &record->signature)
                 : input->passed < record->number)
            continue;
        const tutti_signature made =
            here ? input->record.signature : (tutti_signature){.kind = TUTTI_CALL_REFUSED};
        *cause = tutti_calls_differ(record->number, caller_of(first),
                                    tutti_member_as_caller(job->members[rank], made));
        return false;
    }
    if (present < job->size)
        return true;
    if (!details_agree(job, cause))
        return false;
    if (record->signature.kind != TUTTI_CALL_FINALIZE)
        tutti_exchange_begin_call(job);
    return true;
}
