#include "federated/secure/handshake.h"

#include "federated/secure/pins.h"

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <stdlib.h>

enum { SEALED_SECRET_BYTES = sizeof(tutti_bits256) + TUTTI_TAG_BYTES };

typedef struct {
    bool offered, confirmed;
    tutti_bits256 offer_hash;
    EVP_PKEY *certified_key;
} handshake_partner;

struct tutti_handshake {
    tutti_handshake_terms terms;
    tutti_crypto crypto;
    tutti_keyring *keyring; /* until the transcript is known, `pairs` hold the X25519 results */
    EVP_PKEY *exchange_key;
    tutti_bits256 job_secret, commitment;
    int offers, confirmations;
    handshake_partner partners[];
};

void tutti_keyring_free(tutti_keyring *keyring)
{
    if (keyring)
        OPENSSL_cleanse(keyring,
                        sizeof *keyring + (size_t)keyring->size * sizeof keyring->pairs[0]);
    free(keyring);
}

void tutti_handshake_free(tutti_handshake *handshake)
{
    if (!handshake)
        return;
    for (int rank = 0; rank < handshake->terms.size; rank++)
        EVP_PKEY_free(handshake->partners[rank].certified_key);
    EVP_PKEY_free(handshake->exchange_key);
    tutti_keyring_free(handshake->keyring);
    tutti_crypto_close(&handshake->crypto);
    OPENSSL_cleanse(handshake, sizeof *handshake);
    free(handshake);
}

/* ---- What is signed ---- */

static tutti_item wire_item(ProtobufCBinaryData data)
{
    return (tutti_item){data.data, data.len};
}

static tutti_item setting_item(const tutti_handshake *handshake, tutti_key key)
{
    return tutti_text_item(handshake->terms.config->text[key]);
}

static tutti_status hash_offer(tutti_handshake *handshake, const Tutti__V1__Offer *offer)
{
    const uint64_t fraction_bits = offer->fraction_bits;
    const uint64_t reveals = offer->reveal_to_peers != 0;
    const tutti_item items[] = {tutti_text_item("offer"),
                                setting_item(handshake, TUTTI_KEY_JOB),
                                setting_item(handshake, TUTTI_KEY_PARTIES),
                                tutti_text_item(handshake->terms.names[offer->rank]),
                                tutti_text_item(offer->certificates),
                                wire_item(offer->key),
                                wire_item(offer->commitment),
                                TUTTI_ITEM_OF(fraction_bits),
                                TUTTI_ITEM_OF(reveals)};
    return tutti_hash(&handshake->crypto, items, TUTTI_COUNT_OF(items),
                      &handshake->partners[offer->rank].offer_hash);
}

static tutti_status hash_transcript(tutti_handshake *handshake)
{
    enum { HEAD_ITEMS = 4 };
    const uint64_t chunk_bytes = handshake->terms.chunk_bytes;
    tutti_item items[HEAD_ITEMS + TUTTI_MOST_PARTIES] = {
        tutti_text_item("transcript"), setting_item(handshake, TUTTI_KEY_JOB),
        setting_item(handshake, TUTTI_KEY_PARTIES), TUTTI_ITEM_OF(chunk_bytes)};
    for (int rank = 0; rank < handshake->terms.size; rank++)
        items[HEAD_ITEMS + rank] = TUTTI_ITEM_OF(handshake->partners[rank].offer_hash);
    return tutti_hash(&handshake->crypto, items, HEAD_ITEMS + (size_t)handshake->terms.size,
                      &handshake->keyring->transcript);
}

static tutti_status hash_confirmation(tutti_handshake *handshake,
                                      const Tutti__V1__Confirmation *confirmation,
                                      tutti_bits256 *hash)
{
    const uint64_t rank = confirmation->rank;
    const tutti_item items[] = {tutti_text_item("confirmation"),
                                TUTTI_ITEM_OF(handshake->keyring->transcript), TUTTI_ITEM_OF(rank),
                                wire_item(confirmation->sealed_secrets)};
    return tutti_hash(&handshake->crypto, items, TUTTI_COUNT_OF(items), hash);
}

static tutti_status commit_to_job_secret(tutti_handshake *handshake, tutti_bits256 *commitment)
{
    const tutti_item items[] = {tutti_text_item("job secret"),
                                TUTTI_ITEM_OF(handshake->job_secret)};
    return tutti_hash(&handshake->crypto, items, TUTTI_COUNT_OF(items), commitment);
}

/* Fills in `signature`, which is a field of `note`, for as long as it takes to post that. */
static tutti_status post_signed(const tutti_handshake *handshake, const tutti_bits256 *hash,
                                ProtobufCBinaryData *signature, const ProtobufCMessage *note)
{
    const tutti_status status =
        tutti_sign_hash(SSL_CTX_get0_privatekey(handshake->terms.identity->context), hash,
                        &signature->data, &signature->len);
    if (status == TUTTI_OK)
        tutti_post_note(handshake->terms.outbox, note);
    free(signature->data);
    return status;
}

/* ---- The job secret ---- */

/* Seals it for `partner` at rank 0, and elsewhere opens it, in place. */
static tutti_status pass_job_secret(tutti_handshake *handshake, int partner,
                                    uint8_t sealed[SEALED_SECRET_BYTES])
{
    const tutti_keyring *keyring = handshake->keyring;
    tutti_crypto *crypto = &handshake->crypto;
    tutti_bits256 *secret = &handshake->job_secret;
    tutti_bits256 key;
    tutti_status status =
        tutti_derive(crypto, &keyring->pairs[partner], &keyring->transcript, "job secret", &key);
    if (status == TUTTI_OK && keyring->rank == 0)
        status = tutti_seal_piece(crypto, &(tutti_seal){.key = &key}, secret->bytes, sizeof *secret,
                                  sealed);
    else if (status == TUTTI_OK)
        status = tutti_unseal_piece(crypto, &(tutti_seal){.key = &key}, sealed, sizeof *secret);
    OPENSSL_cleanse(&key, sizeof key);
    return status;
}

static tutti_status derive_common_secret(tutti_handshake *handshake)
{
    tutti_keyring *keyring = handshake->keyring;
    return tutti_derive(&handshake->crypto, &handshake->job_secret, &keyring->transcript, "common",
                        &keyring->common);
}

static tutti_status receive_job_secret(tutti_handshake *handshake, ProtobufCBinaryData sealed)
{
    uint8_t own[SEALED_SECRET_BYTES];
    tutti_bits256 commitment;
    if (sealed.len != (size_t)(handshake->terms.size - 1) * sizeof own)
        return TUTTI_FAIL(TUTTI_ERR_AUTH, "it lacks the job's secret");
    memcpy(own, sealed.data + (size_t)(handshake->terms.rank - 1) * sizeof own, sizeof own);
    const tutti_status status = pass_job_secret(handshake, 0, own);
    memcpy(&handshake->job_secret, own, sizeof handshake->job_secret);
    OPENSSL_cleanse(own, sizeof own);
    TUTTI_TRY(status);
    TUTTI_TRY(commit_to_job_secret(handshake, &commitment));
    if (CRYPTO_memcmp(&commitment, &handshake->commitment, sizeof commitment) != 0)
        return TUTTI_FAIL(TUTTI_ERR_AUTH,
                          "the job's secret is not the one that its offer promised");
    return derive_common_secret(handshake);
}

/* ---- What this party sends ---- */

static tutti_status post_confirmation(tutti_handshake *handshake, uint8_t *sealed_secrets)
{
    const tutti_handshake_terms *terms = &handshake->terms;
    Tutti__V1__Confirmation note = TUTTI__V1__CONFIRMATION__INIT;
    tutti_bits256 hash;
    note.rank = (uint32_t)terms->rank;
    note.sealed_secrets.data = sealed_secrets;
    for (int rank = 1; terms->rank == 0 && rank < terms->size; rank++) {
        TUTTI_TRY(pass_job_secret(handshake, rank, sealed_secrets + note.sealed_secrets.len));
        note.sealed_secrets.len += SEALED_SECRET_BYTES;
    }
    if (terms->rank == 0)
        TUTTI_TRY(derive_common_secret(handshake));
    TUTTI_TRY(hash_confirmation(handshake, &note, &hash));
    TUTTI_TRY(post_signed(handshake, &hash, &note.signature,
                          TUTTI_PARTY_NOTE(CONFIRMATION, confirmation, &note)));
    handshake->partners[terms->rank].confirmed = true;
    handshake->confirmations++;
    return TUTTI_OK;
}

static tutti_status count_offer(tutti_handshake *handshake, int rank)
{
    tutti_keyring *keyring = handshake->keyring;
    handshake->partners[rank].offered = true;
    if (++handshake->offers < keyring->size)
        return TUTTI_OK;
    EVP_PKEY_free(handshake->exchange_key);
    handshake->exchange_key = NULL;
    TUTTI_TRY(hash_transcript(handshake));
    for (tutti_bits256 *pair = keyring->pairs; pair < keyring->pairs + keyring->size; pair++)
        if (pair != keyring->pairs + keyring->rank)
            TUTTI_TRY(tutti_derive(&handshake->crypto, pair, &keyring->transcript, "pair", pair));
    uint8_t *sealed_secrets = malloc((size_t)keyring->size * SEALED_SECRET_BYTES);
    const tutti_status status =
        sealed_secrets ? post_confirmation(handshake, sealed_secrets) : TUTTI_OUT_OF_MEMORY();
    free(sealed_secrets);
    return status;
}

/* Written anew, since the file may hold the private key too. The caller frees *text. */
static tutti_status spell_own_certificates(const tutti_identity *identity, BIO **text, char **pem)
{
    bool written = (*text = BIO_new(BIO_s_mem())) != NULL;
    for (int i = 0; written && i < sk_X509_num(identity->chain); i++)
        written = PEM_write_bio_X509(*text, sk_X509_value(identity->chain, i));
    if (!written || BIO_write(*text, "", 1) != 1)
        return TUTTI_OUT_OF_MEMORY();
    if (BIO_get_mem_data(*text, pem) > TUTTI_MOST_CHAIN_BYTES)
        return TUTTI_FAIL(TUTTI_ERR_CONFIG,
                          "cert: secure aggregation takes at most %d KiB of certificates",
                          TUTTI_MOST_CHAIN_BYTES / 1024);
    return TUTTI_OK;
}

static tutti_status post_offer(tutti_handshake *handshake, char *certificates)
{
    const tutti_handshake_terms *terms = &handshake->terms;
    Tutti__V1__Offer note = TUTTI__V1__OFFER__INIT;
    tutti_bits256 public_key;
    TUTTI_TRY(tutti_make_exchange_key(&handshake->exchange_key, &public_key));
    note.rank = (uint32_t)terms->rank;
    note.certificates = certificates;
    note.key = (ProtobufCBinaryData){sizeof public_key, public_key.bytes};
    note.fraction_bits = (uint32_t)terms->config->number[TUTTI_KEY_FRACTION_BITS];
    note.reveal_to_peers = terms->config->number[TUTTI_KEY_REVEAL_TO_PEERS] != 0;
    if (terms->rank == 0) {
        TUTTI_TRY(tutti_make_secret(&handshake->job_secret));
        TUTTI_TRY(commit_to_job_secret(handshake, &handshake->commitment));
        note.commitment =
            (ProtobufCBinaryData){sizeof handshake->commitment, handshake->commitment.bytes};
    }
    TUTTI_TRY(hash_offer(handshake, &note));
    TUTTI_TRY(post_signed(handshake, &handshake->partners[terms->rank].offer_hash, &note.signature,
                          TUTTI_PARTY_NOTE(OFFER, offer, &note)));
    return count_offer(handshake, terms->rank);
}

static tutti_status check_certified_name(const X509 *cert, const char *expected)
{
    char name[TUTTI_NAME_BYTES];
    TUTTI_TRY(tutti_certificate_name(cert, name));
    if (strcmp(name, expected) != 0)
        return TUTTI_FAIL(TUTTI_ERR_AUTH, "the certificate is that of '%s'", name);
    return TUTTI_OK;
}

tutti_status tutti_handshake_begin(const tutti_handshake_terms *terms, tutti_handshake **handshake)
{
    const size_t size = (size_t)terms->size;
    tutti_handshake *made = *handshake = calloc(1, sizeof *made + size * sizeof made->partners[0]);
    if (!made)
        return TUTTI_OUT_OF_MEMORY();
    made->terms = *terms;
    made->keyring = calloc(1, sizeof *made->keyring + size * sizeof made->keyring->pairs[0]);
    if (!made->keyring)
        return TUTTI_OUT_OF_MEMORY();
    *made->keyring = (tutti_keyring){
        .rank = terms->rank, .size = terms->size, .chunk_bytes = terms->chunk_bytes};
    if (check_certified_name(sk_X509_value(terms->identity->chain, 0), terms->names[terms->rank]) !=
        TUTTI_OK)
        return TUTTI_FAIL(TUTTI_ERR_AUTH,
                          "the aggregator gave this party the place of '%s', but %s",
                          terms->names[terms->rank], tutti_last_error());
    TUTTI_TRY(tutti_crypto_open(&made->crypto));
    TUTTI_TRY(tutti_make_secret(&made->keyring->own));
    BIO *text;
    char *pem;
    tutti_status status = spell_own_certificates(terms->identity, &text, &pem);
    if (status == TUTTI_OK)
        status = post_offer(made, pem);
    BIO_free(text);
    return status;
}

/* ---- What the others send ---- */

static tutti_status check_partner_certificates(tutti_handshake *handshake,
                                               const Tutti__V1__Offer *offer,
                                               tutti_certificates **path)
{
    const tutti_handshake_terms *terms = &handshake->terms;
    const char *name = terms->names[offer->rank];
    TUTTI_TRY(
        tutti_identity_verify_peer(terms->identity, offer->certificates, TUTTI_ROLE_PARTY, path));
    X509 *cert = sk_X509_value(*path, 0);
    TUTTI_TRY(check_certified_name(cert, name));
    TUTTI_TRY(tutti_check_revocation(terms->identity->crls, *path, "the certificate"));
    TUTTI_TRY(tutti_check_pinned(terms->config, name, cert));
    handshake->partners[offer->rank].certified_key = X509_get_pubkey(cert);
    return TUTTI_OK;
}

static tutti_status check_offer(tutti_handshake *handshake, const Tutti__V1__Offer *offer)
{
    const handshake_partner *partner = &handshake->partners[offer->rank];
    tutti_bits256 public_key;
    if (offer->key.len != sizeof public_key ||
        offer->commitment.len != (offer->rank == 0 ? sizeof handshake->commitment : 0))
        return TUTTI_FAIL(TUTTI_ERR_AUTH, "it is malformed");
    tutti_certificates *path;
    const tutti_status status = check_partner_certificates(handshake, offer, &path);
    tutti_certificates_free(path);
    TUTTI_TRY(status);
    TUTTI_TRY(hash_offer(handshake, offer));
    if (!tutti_signature_holds(partner->certified_key, &partner->offer_hash,
                               wire_item(offer->signature)))
        return TUTTI_FAIL(
            TUTTI_ERR_AUTH,
            "its signature is wrong, so it was altered, or made for another job or other parties");
    if (offer->rank == 0)
        memcpy(&handshake->commitment, offer->commitment.data, sizeof handshake->commitment);
    memcpy(&public_key, offer->key.data, sizeof public_key);
    return tutti_exchange_keys(handshake->exchange_key, &public_key,
                               &handshake->keyring->pairs[offer->rank]);
}

static tutti_status compare_settings(const tutti_handshake_terms *terms,
                                     const Tutti__V1__Offer *offer)
{
    const int fraction_bits = (int)terms->config->number[TUTTI_KEY_FRACTION_BITS];
    const bool reveals = terms->config->number[TUTTI_KEY_REVEAL_TO_PEERS];
    if (offer->fraction_bits == (uint32_t)fraction_bits && !offer->reveal_to_peers == !reveals)
        return TUTTI_OK;
    return TUTTI_FAIL(TUTTI_ERR_MISMATCH,
                      "settings differ: '%s' has fraction_bits=%d reveal_to_peers=%s, '%s' has "
                      "fraction_bits=%u reveal_to_peers=%s",
                      terms->names[terms->rank], fraction_bits, reveals ? "on" : "off",
                      terms->names[offer->rank], offer->fraction_bits,
                      offer->reveal_to_peers ? "on" : "off");
}

static tutti_status blame_partner(const tutti_handshake *handshake, const char *note, uint32_t rank,
                                  tutti_status status)
{
    if (status != TUTTI_ERR_AUTH)
        return status;
    return TUTTI_FAIL(status, "secure aggregation refuses the %s of rank %u (%s): %s", note, rank,
                      handshake->terms.names[rank], tutti_last_error());
}

tutti_status tutti_handshake_take_offer(tutti_handshake *handshake, const Tutti__V1__Offer *offer)
{
    if (!handshake || offer->rank >= (uint32_t)handshake->terms.size ||
        handshake->partners[offer->rank].offered)
        return TUTTI_FAIL(TUTTI_ERR_AUTH, "the aggregator passed on a key that is not due");
    TUTTI_TRY(blame_partner(handshake, "key", offer->rank, check_offer(handshake, offer)));
    TUTTI_TRY(compare_settings(&handshake->terms, offer));
    return count_offer(handshake, (int)offer->rank);
}

static tutti_status check_confirmation(tutti_handshake *handshake,
                                       const Tutti__V1__Confirmation *confirmation)
{
    tutti_bits256 hash;
    TUTTI_TRY(hash_confirmation(handshake, confirmation, &hash));
    if (!tutti_signature_holds(handshake->partners[confirmation->rank].certified_key, &hash,
                               wire_item(confirmation->signature)))
        return TUTTI_FAIL(TUTTI_ERR_AUTH, "it did not sign this party's transcript, so the "
                                          "aggregator has shown the two different keys or rosters");
    return confirmation->rank == 0 ? receive_job_secret(handshake, confirmation->sealed_secrets)
                                   : TUTTI_OK;
}

tutti_status tutti_handshake_take_confirmation(tutti_handshake *handshake,
                                               const Tutti__V1__Confirmation *confirmation)
{
    const uint32_t rank = confirmation->rank;
    if (!handshake || handshake->offers < handshake->terms.size ||
        rank >= (uint32_t)handshake->terms.size || handshake->partners[rank].confirmed)
        return TUTTI_FAIL(TUTTI_ERR_AUTH,
                          "the aggregator passed on a confirmation that is not due");
    TUTTI_TRY(blame_partner(handshake, "confirmation", rank,
                            check_confirmation(handshake, confirmation)));
    handshake->partners[rank].confirmed = true;
    handshake->confirmations++;
    return TUTTI_OK;
}

tutti_keyring *tutti_handshake_finish(tutti_handshake *handshake)
{
    tutti_keyring *keyring =
        handshake->confirmations == handshake->terms.size ? handshake->keyring : NULL;
    if (keyring)
        handshake->keyring = NULL;
    return keyring;
}
