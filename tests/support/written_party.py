"""A party that follows docs/security.md and docs/protocol.md, and shares no code with the library.
It makes calls on 64-bit integers that fit one chunk, with root 0."""

import hashlib
import os
import struct

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from support.notes import Session, read_files, wire

U64, WORD = 7, 1 << 64
LABEL = b"tutti secure aggregation 1\0"
ECDSA = ec.ECDSA(hashes.SHA256())


def words(values):
    return b"".join((value % WORD).to_bytes(8, "little") for value in values)


def values_of(data):
    return list(struct.unpack(f"<{len(data) // 8}Q", data))


def digest(*items):
    spelt = [words([item]) if isinstance(item, int) else item for item in items]
    spelt = [item.encode() if isinstance(item, str) else item for item in spelt]
    return hashlib.sha256(b"".join(words([len(item)]) + item for item in spelt)).digest()


def derive(secret, salt, purpose):
    return HKDF(hashes.SHA256(), 32, salt, purpose.encode()).derive(secret)


def masked(values, key, sign, first=0):
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    mask = values_of(stream.update(bytes(8 * (first + len(values)))))[first:]
    return [(value + sign * part) % WORD for value, part in zip(values, mask, strict=True)]


def mix(state, word):
    product = (state ^ word) * 0x9E3779B97F4A7C15 % WORD
    return product ^ product >> 29


class WrittenParty:
    """It is the last rank."""

    def __init__(self, site, port, parties):
        self.session = Session(site, port)
        self.notes = self.session.notes()
        self.number = self.hash = 0
        self.parties = parties
        hello = wire.Hello(oldest_version=1, newest_version=1, job=b"default", parties=parties)
        hello.window_bytes, hello.session_secret = 1 << 20, os.urandom(32)
        hello.secure_aggregation = True
        self.session.send(wire.PartyNote(hello=hello))
        start = self.expect("start")
        self.rank, self.names = start.rank, start.names
        self.shake_hands(site, start.chunk_bytes)

    def expect(self, kind):
        return next(getattr(note, kind) for note in self.notes if note.HasField(kind))

    def hash_offer(self, offer):
        name, settings = self.names[offer.rank], [offer.fraction_bits, int(offer.reveal_to_peers)]
        signed = [offer.certificates, offer.key, offer.commitment, *settings]
        return digest("offer", "default", self.parties, name, *signed)

    def shake_hands(self, site, chunk_bytes):
        cert, key = read_files(site, "cert", "key")
        signer = serialization.load_pem_private_key(key, None)
        fresh = x25519.X25519PrivateKey.generate()
        own = wire.Offer(rank=self.rank, certificates=cert.decode(), fraction_bits=32)
        own.key = fresh.public_key().public_bytes_raw()
        own.signature = signer.sign(LABEL + self.hash_offer(own), ECDSA)
        self.session.send(wire.PartyNote(offer=own))

        offers = sorted((self.expect("offer") for _ in range(self.rank)), key=lambda o: o.rank)
        hashed = [self.hash_offer(offer) for offer in [*offers, own]]
        self.transcript = digest("transcript", "default", self.parties, chunk_bytes, *hashed)
        shared = [fresh.exchange(x25519.X25519PublicKey.from_public_bytes(o.key)) for o in offers]
        self.pairs = [derive(secret, self.transcript, "pair") for secret in shared]
        confirmed = LABEL + digest("confirmation", self.transcript, self.rank, b"")
        confirmation = wire.Confirmation(rank=self.rank, signature=signer.sign(confirmed, ECDSA))
        self.session.send(wire.PartyNote(confirmation=confirmation))

        for note in (self.expect("confirmation") for _ in offers):
            offer = offers[note.rank]
            certified = x509.load_pem_x509_certificate(offer.certificates.encode()).public_key()
            certified.verify(offer.signature, LABEL + hashed[note.rank], ECDSA)
            signed = digest("confirmation", self.transcript, note.rank, note.sealed_secrets)
            certified.verify(note.signature, LABEL + signed, ECDSA)
            if note.rank == 0:
                wrapping = AESGCM(derive(self.pairs[0], self.transcript, "job secret"))
                secret = wrapping.decrypt(bytes(12), note.sealed_secrets[-48:], b"")
                assert digest("job secret", secret) == offer.commitment
                self.common = derive(secret, self.transcript, "common")

    def announce(self, kind, count):
        signature = struct.pack("<QIHBB", count, 0, 0, kind, U64 << 4)
        first, second = values_of(signature)
        self.number += 1
        self.hash = mix(mix((self.hash + 1) % WORD, first), second)
        record = wire.Record(number=self.number, hash=self.hash, kind=kind, type=U64, count=count)
        self.session.send(wire.PartyNote(call=wire.Call(record=record)))
        spelt = words([self.number, self.hash]) + signature
        self.salt = digest("call", self.transcript, spelt, b"")

    def send(self, data):
        chunk = wire.Chunk(number=self.number, hash=self.hash, data=data)
        self.session.send(wire.PartyNote(chunk=chunk))

    def send_masked(self, values):
        for pair in self.pairs:
            values = masked(values, derive(pair, self.salt, "pair mask"), -1)
        self.send(words(values))

    def allreduce(self, values):
        self.announce(wire.ALLREDUCE, len(values))
        self.send_masked(values)
        key = derive(self.common, self.salt, "result mask")
        return masked(values_of(self.expect("chunk").data), key, -1)

    def reduce_scatter(self, values):
        count = len(values) // len(self.names)
        self.announce(wire.REDUCE_SCATTER, count)
        key, first = os.urandom(32), self.rank * count
        self.send_masked(values[:first] + masked(values[first:], key, 1, first))
        return masked(values_of(self.expect("chunk").data), key, -1, first)

    def unseal(self, secret, receiver, data):
        """A block from rank 0."""
        sealing = AESGCM(derive(secret, self.salt, "seal"))
        return values_of(sealing.decrypt(bytes(12), data, words([receiver, len(data) - 16])))

    def broadcast(self, count):
        self.announce(wire.BROADCAST, count)
        return self.unseal(self.common, -1, self.expect("chunk").data)

    def scatter(self, count):
        self.announce(wire.SCATTER, count)
        return self.unseal(self.pairs[0], self.rank, self.expect("chunk").data)

    def gather(self, values):
        self.announce(wire.GATHER, len(values))
        sealing = AESGCM(derive(self.pairs[0], self.salt, "seal"))
        nonce = struct.pack("<IQ", self.rank, 0)
        self.send(sealing.encrypt(nonce, words(values), words([0, 8 * len(values)])))
