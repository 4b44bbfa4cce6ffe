/* Each layout is written once, and run in either direction. */
#include "socket/wire.h"

#include "base/config_keys.h"

typedef struct {
    tutti_reader *in; /* NULL when writing */
    tutti_writer *out;
} wire_codec;

static void code_bytes(wire_codec codec, void *bytes, size_t nbytes)
{
    if (codec.in)
        tutti_get_bytes(codec.in, bytes, nbytes);
    else
        tutti_put_bytes(codec.out, bytes, nbytes);
}

static uint64_t code_number(wire_codec codec, size_t width, uint64_t most, uint64_t value)
{
    if (codec.in)
        return tutti_get_number(codec.in, width, most);
    tutti_put_number(codec.out, width, value);
    return value;
}

static void code_int(wire_codec codec, int *value, int most)
{
    *value = (int)code_number(codec, 4, (uint64_t)most, (uint64_t)*value);
}

/* One more than the rank, so that 0 stands for none. */
static void code_rank(wire_codec codec, int *rank)
{
    *rank = (int)code_number(codec, 4, TUTTI_MOST_RANKS, (uint64_t)*rank + 1) - 1;
}

static void code_duration(wire_codec codec, int64_t *ms)
{
    *ms = (int64_t)code_number(codec, 8, INT64_MAX / 4, (uint64_t)*ms);
}

static void code_flag(wire_codec codec, bool *flag)
{
    *flag = code_number(codec, 1, 1, *flag);
}

static void code_text(wire_codec codec, char *text, size_t capacity)
{
    if (codec.in)
        tutti_get_text(codec.in, text, capacity);
    else
        tutti_put_text(codec.out, text);
}

static void code_status(wire_codec codec, tutti_status *status)
{
    const unsigned value = (unsigned)code_number(codec, 1, UINT8_MAX, *status);
    *status = value == TUTTI_OK ? TUTTI_OK : tutti_status_from_peer(value);
}

static void code_group(wire_codec codec, uint64_t *group)
{
    *group = code_number(codec, 8, UINT64_MAX, *group);
}

static void code_join(wire_codec codec, tutti_join *join)
{
    code_text(codec, join->token, sizeof join->token);
    code_text(codec, join->claim.job, sizeof join->claim.job);
    code_text(codec, join->claim.name, sizeof join->claim.name);
    join->claim.pid = (uint32_t)code_number(codec, 4, UINT32_MAX, join->claim.pid);
    code_rank(codec, &join->claim.rank);
    code_int(codec, &join->claim.world_size, TUTTI_MOST_RANKS);
    code_duration(codec, &join->claim.peer_timeout_ms);
    code_text(codec, join->where.address, sizeof join->where.address);
    code_int(codec, &join->where.port, UINT16_MAX);
    code_flag(codec, &join->where.shm);
    code_int(codec, &join->where.cores.quota, INT32_MAX);
    code_bytes(codec, join->where.cores.allowed, sizeof join->where.cores.allowed);
    code_text(codec, join->claim.task, sizeof join->claim.task);
}

static void code_remark(wire_codec codec, tutti_remark *remark)
{
    remark->kind = (tutti_remark_kind)code_number(codec, 1, UINT8_MAX, remark->kind);
    code_status(codec, &remark->status);
    code_rank(codec, &remark->peer);
    code_duration(codec, &remark->waited_ms);
    code_text(codec, remark->text, sizeof remark->text);
    code_group(codec, &remark->group);
}

static void code_enrolment(wire_codec codec, tutti_enrolment *enrolment)
{
    code_group(codec, &enrolment->group);
    code_int(codec, &enrolment->rank, TUTTI_MOST_RANKS - 1);
    code_int(codec, &enrolment->size, TUTTI_MOST_RANKS);
    code_text(codec, enrolment->label.text, sizeof enrolment->label.text);
}

static void code_recall(wire_codec codec, tutti_recall *recall)
{
    code_bytes(codec, &recall->number, sizeof recall->number);
    code_int(codec, &recall->depth, TUTTI_HISTORY_CALLS);
    code_int(codec, &recall->count, recall->depth);
    code_bytes(codec, recall->calls, (size_t)recall->count * sizeof recall->calls[0]);
    code_group(codec, &recall->group);
}

static void code_frame_body(wire_codec codec, tutti_frame *frame)
{
    switch (frame->type) {
    case TUTTI_FRAME_JOIN:
        code_join(codec, &frame->join);
        break;
    case TUTTI_FRAME_REPORT:
        code_bytes(codec, &frame->report.last, sizeof frame->report.last);
        code_flag(codec, &frame->report.finished);
        code_group(codec, &frame->report.group);
        break;
    case TUTTI_FRAME_ENROL:
        code_enrolment(codec, &frame->enrolment);
        break;
    case TUTTI_FRAME_GROUP_END:
        code_group(codec, &frame->group);
        break;
    case TUTTI_FRAME_REMARK:
        code_remark(codec, &frame->remark);
        break;
    case TUTTI_FRAME_RECALL:
    case TUTTI_FRAME_HISTORY:
        code_recall(codec, &frame->recall);
        break;
    case TUTTI_FRAME_ADMIT:
        code_duration(codec, &frame->clocks.peer_timeout_ms);
        code_duration(codec, &frame->clocks.timeout_ms);
        break;
    case TUTTI_FRAME_START:
        code_int(codec, &frame->rank, TUTTI_MOST_RANKS - 1);
        break;
    case TUTTI_FRAME_VERDICT:
        code_status(codec, &frame->cause.status);
        code_rank(codec, &frame->cause.culprit);
        code_text(codec, frame->cause.text, sizeof frame->cause.text);
        break;
    case TUTTI_FRAME_NOTICE:
        code_text(codec, frame->cause.text, sizeof frame->cause.text);
        break;
    default:
        break;
    }
}

size_t tutti_encode_frame(const tutti_frame *frame, uint8_t *out)
{
    tutti_frame copy = *frame;
    tutti_writer body = {out, TUTTI_HEAD_BYTES, TUTTI_MOST_FRAME_BYTES, false};
    code_frame_body((wire_codec){.out = &body}, &copy);
    const uint32_t head[2] = {(uint32_t)(body.used - TUTTI_HEAD_BYTES), frame->type};
    memcpy(out, head, sizeof head);
    return body.used;
}

bool tutti_decode_frame(uint32_t type, tutti_reader body, tutti_frame *frame)
{
    memset(frame, 0, sizeof *frame);
    frame->type = (tutti_frame_type)type;
    code_frame_body((wire_codec){.in = &body}, frame);
    return !body.bad;
}
