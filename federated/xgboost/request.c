#include "federated/xgboost/request.h"

#include "reduce/reduce.h"

#include <inttypes.h>
#include <math.h>

enum { LONG_DOUBLE_TYPE = 3, MOST_FIELDS = 32, LONGEST_VARINT_BYTES = 10, REPLY_TAG = 1 << 3 | 2 };
enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

/* Long double has no type of ours, and stands as f64 where only "floating" matters. */
static const tutti_type xgboost_types[] = {TUTTI_F16, TUTTI_F32, TUTTI_F64, TUTTI_F64,
                                           TUTTI_I8,  TUTTI_I16, TUTTI_I32, TUTTI_I64,
                                           TUTTI_U8,  TUTTI_U16, TUTTI_U32, TUTTI_U64};
static const tutti_op xgboost_ops[] = {TUTTI_MAX,  TUTTI_MIN, TUTTI_SUM,
                                       TUTTI_BAND, TUTTI_BOR, TUTTI_BXOR};

tutti_status tutti_xgboost_kind_of(const char *method, tutti_call_kind *kind)
{
    static const char service[] = "/xgboost.collective.federated.Federated/";
    static const char older[] = "/xgboost.federated.";
    static const tutti_call_kind kinds[] = {TUTTI_CALL_ALLGATHER, TUTTI_CALL_ALLGATHERV,
                                            TUTTI_CALL_ALLREDUCE, TUTTI_CALL_BROADCAST};
    const int position = strncmp(method, service, sizeof service - 1) != 0
                             ? -1
                             : tutti_names_find("Allgather,AllgatherV,Allreduce,Broadcast",
                                                method + sizeof service - 1);
    if (position >= 0) {
        *kind = kinds[position];
        return TUTTI_OK;
    }
    if (!strncmp(method, older, sizeof older - 1))
        return TUTTI_FAIL(TUTTI_ERR_UNSUPPORTED,
                          "this client speaks the protocol of XGBoost before 2.1, which this "
                          "aggregator does not; upgrade XGBoost to 2.1 or later");
    return TUTTI_FAIL(TUTTI_ERR_UNSUPPORTED,
                      "this aggregator has protocol=xgboost, which has no method %.100s", method);
}

/* ---- Reading ---- */

typedef struct {
    tutti_message_reader *read;
    const void *message;
    size_t at, nbytes;
} request_cursor;

static bool take_varint(request_cursor *cursor, uint64_t *value)
{
    uint8_t bytes[LONGEST_VARINT_BYTES];
    const size_t have = tutti_min_size(sizeof bytes, cursor->nbytes - cursor->at);
    cursor->read(cursor->message, cursor->at, bytes, have);
    *value = 0;
    for (size_t i = 0; i < have; i++) {
        *value |= (uint64_t)(bytes[i] & 0x7f) << 7 * i;
        if (!(bytes[i] & 0x80)) {
            cursor->at += i + 1;
            return true;
        }
    }
    return false;
}

static bool take_field(request_cursor *cursor, tutti_xgboost_request *request, tutti_range *buffer)
{
    uint64_t tag;
    uint64_t value;
    if (!take_varint(cursor, &tag))
        return false;
    const uint64_t field = tag >> 3;
    const uint64_t wire = tag & 7;
    if (wire == WIRE_FIXED64 || wire == WIRE_FIXED32)
        value = wire == WIRE_FIXED64 ? 8 : 4;
    else if ((wire != WIRE_VARINT && wire != WIRE_BYTES) || !take_varint(cursor, &value))
        return false;
    if (field <= 5 && wire != (field == 3 ? WIRE_BYTES : WIRE_VARINT))
        return false;
    if (wire != WIRE_VARINT && value > cursor->nbytes - cursor->at)
        return false;
    if (field == 1)
        request->sequence = value;
    else if (field == 2)
        request->rank = (int64_t)value;
    else if (field == 3)
        *buffer = (tutti_range){cursor->at, cursor->at + value};
    else if (field == 4 && request->kind == TUTTI_CALL_BROADCAST)
        request->root = (int64_t)value;
    else if ((field == 4 || field == 5) && request->kind == TUTTI_CALL_ALLREDUCE)
        *(field == 4 ? &request->type : &request->op) = value;
    cursor->at += wire != WIRE_VARINT ? value : 0;
    return true;
}

tutti_status tutti_xgboost_read(tutti_message_reader *read, const void *message, size_t nbytes,
                                tutti_xgboost_request *request)
{
    request_cursor cursor = {read, message, 0, nbytes};
    tutti_range buffer = {0, 0};
    for (int fields = 0; cursor.at < nbytes; fields++)
        if (fields == MOST_FIELDS || !take_field(&cursor, request, &buffer))
            return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "the request is malformed");
    request->buffer = tutti_packet_new(tutti_range_bytes(buffer));
    if (!request->buffer)
        return TUTTI_FAIL(TUTTI_ERR_MEMORY, "the aggregator is out of memory");
    read(message, buffer.start, request->buffer->bytes, request->buffer->nbytes);
    return TUTTI_OK;
}

/* ---- Comparing ---- */

static size_t xgboost_element_bytes(const tutti_xgboost_request *request)
{
    return request->type == LONG_DOUBLE_TYPE ? sizeof(long double)
                                             : tutti_type_bytes(xgboost_types[request->type]);
}

tutti_status tutti_xgboost_check(const tutti_xgboost_request *request, int size)
{
    if (request->root < 0 || request->root >= size)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "root %" PRId64 " is not a rank from 0 to %d",
                          request->root, size - 1);
    if (request->kind != TUTTI_CALL_ALLREDUCE)
        return TUTTI_OK;
    if (request->type >= TUTTI_COUNT_OF(xgboost_types) ||
        request->op >= TUTTI_COUNT_OF(xgboost_ops))
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT,
                          "type %" PRIu64 " or operation %" PRIu64 " is unknown", request->type,
                          request->op);
    if (!tutti_op_fits_type(xgboost_ops[request->op], xgboost_types[request->type]))
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "%s is for integer types only",
                          tutti_xgboost_describe(request).text);
    if (request->buffer->nbytes % xgboost_element_bytes(request) != 0)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT, "%zu bytes are no whole number of %zu-byte elements",
                          request->buffer->nbytes, xgboost_element_bytes(request));
    return TUTTI_OK;
}

bool tutti_xgboost_same_call(const tutti_xgboost_request *a, const tutti_xgboost_request *b)
{
    const bool sized = a->kind == TUTTI_CALL_ALLREDUCE || a->kind == TUTTI_CALL_ALLGATHER;
    return a->kind == b->kind && a->type == b->type && a->op == b->op && a->root == b->root &&
           (!sized || a->buffer->nbytes == b->buffer->nbytes);
}

tutti_phrase tutti_xgboost_describe(const tutti_xgboost_request *request)
{
    if (request->kind == TUTTI_CALL_BROADCAST)
        return tutti_make_phrase("broadcast(root %" PRId64 ")", request->root);
    if (request->kind != TUTTI_CALL_ALLREDUCE)
        return tutti_make_phrase("%s(%zu bytes)", tutti_call_shapes[request->kind].name,
                                 request->buffer->nbytes);
    return tutti_make_phrase(
        "allreduce(%zu x %s, %s)", request->buffer->nbytes / xgboost_element_bytes(request),
        request->type == LONG_DOUBLE_TYPE ? "long double"
                                          : tutti_type_name(xgboost_types[request->type]),
        tutti_op_name(xgboost_ops[request->op]));
}

/* What has no type of ours is counted in bytes. */
tutti_call_record tutti_xgboost_record(const tutti_xgboost_request *request)
{
    const bool typed = request->kind == TUTTI_CALL_ALLREDUCE && request->type != LONG_DOUBLE_TYPE;
    const tutti_type type = typed ? xgboost_types[request->type] : TUTTI_U8;
    return (tutti_call_record){
        .number = request->sequence,
        .signature = {.count = request->buffer->nbytes / tutti_type_bytes(type),
                      .root = (uint16_t)request->root,
                      .kind = (uint8_t)request->kind,
                      .type_and_op = (uint8_t)(type << 4 | xgboost_ops[request->op])}};
}

/* ---- Answering ---- */

/* As in the other floating types, NaN propagates and -0 is less than +0. */
static void combine_long_doubles(void *out, const void *a, const void *b, size_t nbytes,
                                 tutti_op op)
{
    for (size_t i = 0; i < nbytes / sizeof(long double); i++) {
        const long double x = ((const long double *)a)[i];
        const long double y = ((const long double *)b)[i];
        const bool is_less = x < y || (x == y && signbit(x));
        const long double result = op == TUTTI_SUM ? x + y : is_less == (op == TUTTI_MIN) ? x : y;
        ((long double *)out)[i] = isnan(x) || isnan(y) || isnan(result) ? (long double)NAN : result;
    }
}

static void largest_long_doubles(void *out, const void *a, const void *b, size_t nbytes)
{
    combine_long_doubles(out, a, b, nbytes, TUTTI_MAX);
}

static void least_long_doubles(void *out, const void *a, const void *b, size_t nbytes)
{
    combine_long_doubles(out, a, b, nbytes, TUTTI_MIN);
}

static void add_long_doubles(void *out, const void *a, const void *b, size_t nbytes)
{
    combine_long_doubles(out, a, b, nbytes, TUTTI_SUM);
}

static tutti_packet *reduce_requests(const tutti_xgboost_request *const *requests, int size)
{
    static const tutti_kernel long_kernels[] = {largest_long_doubles, least_long_doubles,
                                                add_long_doubles};
    const tutti_xgboost_request *first = requests[0];
    uint8_t *inputs[TUTTI_MOST_PARTIES];
    for (int rank = 0; rank < size; rank++)
        inputs[rank] = requests[rank]->buffer->bytes;
    tutti_combine_in_order(
        first->type == LONG_DOUBLE_TYPE
            ? long_kernels[first->op]
            : tutti_best_kernels()->combine[xgboost_types[first->type]][xgboost_ops[first->op]],
        inputs, size, first->buffer->nbytes);
    return tutti_packet_keep(first->buffer);
}

static tutti_status join_requests(const tutti_xgboost_request *const *requests, int size,
                                  tutti_packet **joined)
{
    size_t total = 0;
    for (int rank = 0; rank < size; rank++)
        total += requests[rank]->buffer->nbytes;
    if (total > INT32_MAX - 1 - LONGEST_VARINT_BYTES)
        return TUTTI_FAIL(TUTTI_ERR_ARGUMENT,
                          "the gathered %zu bytes are more than a client can take, 2 GiB", total);
    *joined = tutti_packet_new(total);
    for (size_t rank = 0, at = 0; *joined && rank < (size_t)size;
         at += requests[rank++]->buffer->nbytes)
        memcpy((*joined)->bytes + at, requests[rank]->buffer->bytes,
               requests[rank]->buffer->nbytes);
    return TUTTI_OK;
}

tutti_status tutti_xgboost_answer(const tutti_xgboost_request *const *requests, int size,
                                  tutti_packet *reply[2])
{
    reply[0] = tutti_packet_new(1 + LONGEST_VARINT_BYTES);
    reply[1] = NULL;
    if (requests[0]->kind == TUTTI_CALL_ALLREDUCE)
        reply[1] = reduce_requests(requests, size);
    else if (requests[0]->kind == TUTTI_CALL_BROADCAST)
        reply[1] = tutti_packet_keep(requests[requests[0]->root]->buffer);
    else
        TUTTI_TRY(join_requests(requests, size, &reply[1]));
    if (!reply[0] || !reply[1])
        return TUTTI_FAIL(TUTTI_ERR_MEMORY, "the aggregator is out of memory");
    reply[0]->nbytes = tutti_pack_field_head(REPLY_TAG, reply[1]->nbytes, reply[0]->bytes);
    return TUTTI_OK;
}
