#include "federated/rpc/notes.h"

#include <stdlib.h>

enum { NOTES_FIELD_TAG = 1 << 3 | 2, LONGEST_LENGTH_BYTES = 4 };

size_t tutti_pack_field_head(uint8_t tag, size_t length, uint8_t *out)
{
    uint8_t *at = out;
    *at++ = tag;
    for (; length >= 0x80; length >>= 7)
        *at++ = (uint8_t)(length | 0x80);
    *at++ = (uint8_t)length;
    return (size_t)(at - out);
}

tutti_packet *tutti_pack_note(const ProtobufCMessage *note)
{
    const size_t nbytes = protobuf_c_message_get_packed_size(note);
    tutti_packet *packet = tutti_packet_new(1 + LONGEST_LENGTH_BYTES + nbytes);
    if (!packet)
        return NULL;
    const size_t head = tutti_pack_field_head(NOTES_FIELD_TAG, nbytes, packet->bytes);
    packet->nbytes = head + protobuf_c_message_pack(note, packet->bytes + head);
    return packet;
}

void tutti_post_note(tutti_outbox *outbox, const ProtobufCMessage *note)
{
    tutti_packet *packet = tutti_pack_note(note);
    tutti_outbox_add(outbox, packet);
    tutti_packet_release(packet);
}

/* protobuf-c does not say whether it failed for lack of memory. */
static void *allocate_for_note(void *starved, size_t nbytes)
{
    void *memory = malloc(nbytes);
    *(bool *)starved |= !memory;
    return memory;
}

static void free_for_note(void *starved, void *memory)
{
    (void)starved;
    free(memory);
}

tutti_status tutti_next_note(tutti_span *message, const ProtobufCMessageDescriptor *kind,
                             ProtobufCMessage **note)
{
    size_t length = 0;
    size_t head = 1;
    bool more = true;
    for (; more && head < message->nbytes && head <= LONGEST_LENGTH_BYTES; head++) {
        length |= (size_t)(message->bytes[head] & 0x7f) << 7 * (head - 1);
        more = message->bytes[head] & 0x80;
    }
    bool starved = false;
    ProtobufCAllocator allocator = {allocate_for_note, free_for_note, &starved};
    *note = NULL;
    if (!more && message->bytes[0] == NOTES_FIELD_TAG && length <= message->nbytes - head)
        *note = protobuf_c_message_unpack(kind, &allocator, length, message->bytes + head);
    if (!*note)
        return starved ? TUTTI_OUT_OF_MEMORY()
                       : TUTTI_FAIL(TUTTI_ERR_PEER, "it sent a malformed message");
    message->bytes += head + length;
    message->nbytes -= head + length;
    return TUTTI_OK;
}

void tutti_free_note(ProtobufCMessage *note)
{
    protobuf_c_message_free_unpacked(note, &(ProtobufCAllocator){.free = free_for_note});
}

Tutti__V1__Record tutti_record_to_wire(const tutti_call_record *record)
{
    Tutti__V1__Record wire = TUTTI__V1__RECORD__INIT;
    wire.number = record->number;
    wire.hash = record->hash;
    wire.kind = (Tutti__V1__Kind)record->signature.kind;
    wire.type = record->signature.type_and_op >> 4;
    wire.op = record->signature.type_and_op & 15U;
    wire.root = record->signature.root;
    wire.count = record->signature.count;
    wire.digest = record->signature.digest;
    return wire;
}

bool tutti_record_from_wire(const Tutti__V1__Record *wire, tutti_call_record *record)
{
    if (!wire || (unsigned)wire->kind > UINT8_MAX || wire->type > 15 || wire->op > 15 ||
        wire->root > UINT16_MAX)
        return false;
    *record = (tutti_call_record){wire->number,
                                  wire->hash,
                                  {.count = wire->count,
                                   .digest = wire->digest,
                                   .root = (uint16_t)wire->root,
                                   .kind = (uint8_t)wire->kind,
                                   .type_and_op = (uint8_t)(wire->type << 4 | wire->op)}};
    return true;
}

ProtobufCBinaryData tutti_text_to_wire(const char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

void tutti_text_from_wire(ProtobufCBinaryData wire, char *text, size_t capacity)
{
    const size_t length = tutti_min_size(wire.len, capacity - 1);
    if (length > 0)
        memcpy(text, wire.data, length);
    text[length] = '\0';
}
