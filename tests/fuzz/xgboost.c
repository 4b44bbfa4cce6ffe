/* Requests from XGBoost's clients, as far as their reply. */
#include "fuzz.h"

#include "federated/xgboost/request.h"

enum { RANKS = 3 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t nbytes)
{
    static const tutti_call_kind kinds[] = {TUTTI_CALL_ALLREDUCE, TUTTI_CALL_BROADCAST,
                                            TUTTI_CALL_ALLGATHER, TUTTI_CALL_ALLGATHERV};
    tutti_reader input = {.at = data, .left = nbytes};
    tutti_xgboost_request requests[RANKS] = {0};
    const tutti_xgboost_request *by_rank[RANKS];
    tutti_packet *reply[2] = {NULL};
    tutti_reader piece = fuzz_piece(&input);
    bool agreed = true;
    for (int rank = 0; rank < RANKS; rank++) {
        tutti_xgboost_request *request = &requests[rank];
        by_rank[rank] = request;
        request->kind = kinds[fuzz_choice(&input, TUTTI_COUNT_OF(kinds))];
        piece = fuzz_choice(&input, 2) ? fuzz_piece(&input) : piece;
        agreed = agreed &&
                 tutti_xgboost_read(tutti_message_in(piece.at, piece.left), request) == TUTTI_OK &&
                 tutti_xgboost_check(request, RANKS) == TUTTI_OK &&
                 *tutti_xgboost_describe(request).text &&
                 tutti_xgboost_same_call(&requests[0], request);
    }
    fuzz_require(!agreed || tutti_xgboost_answer(by_rank, RANKS, reply) == TUTTI_OK);
    tutti_packet_release(reply[0]);
    tutti_packet_release(reply[1]);
    for (int rank = 0; rank < RANKS; rank++)
        tutti_packet_release(requests[rank].buffer);
    return 0;
}
