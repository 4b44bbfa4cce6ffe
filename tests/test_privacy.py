"""What an aggregator that records everything can find, with secure aggregation and without."""

import random
import unittest
from concurrent.futures import ThreadPoolExecutor

from cryptography.exceptions import InvalidTag
from support.watched import (
    F32,
    F64,
    I32,
    MARKER,
    MAX,
    SECURE,
    SUM,
    U8,
    U64,
    WatchedTest,
    order,
    plainly,
)
from support.written_party import WrittenParty, derive, masked, values_of


def as_lanes(kind, values):
    _, _, width, point = kind
    return b"".join((int(v * 2**point) % 256**width).to_bytes(width, "little") for v in values)


def added(width, blocks):
    places = range(0, len(blocks[0]), width)
    sums = (sum(int.from_bytes(b[at : at + width], "little") for b in blocks) for at in places)
    return b"".join((total % 256**width).to_bytes(width, "little") for total in sums)


class WhatTheAggregatorSees(WatchedTest):
    def exercise(self, keys):
        """Returns which of the inputs, results and markers the aggregator could find."""
        parties, draw, secrets = self.watched_job(keys), random.Random(8), {}
        for kind in (U8, I32, F32, F64):
            step = 0.25 if kind[3] else 1
            inputs = [[draw.randrange(1, 85) * step for _ in range(96)] for _ in parties]
            sums = [sum(column) for column in zip(*inputs, strict=True)]
            thirds = [sums[at : at + 32] for at in (0, 32, 64)]
            self.call(parties, "allreduce", kind, 96, inputs, [sums] * 3)
            self.call(parties, "reduce", kind, 96, inputs, [sums, [], []])
            self.call(parties, "reduce_scatter", kind, 32, inputs, thirds)
            for what, values in [*enumerate(inputs), ("sum", sums)]:
                for at in (0, 32, 64):
                    part = values[at : at + 8]
                    secrets[kind[1], what, at] = [plainly(kind, part), as_lanes(kind, part)]
        for name in ("broadcast", "allgather", "gather", "scatter", "alltoall", "max"):
            block = list(name.encode() + MARKER)
            secrets[name] = [bytes(block)]
            sent = 3 if name in ("scatter", "alltoall") else 1
            due = {"allgather": [3] * 3, "gather": [3, 0, 0], "alltoall": [3] * 3}.get(
                name, [1] * 3
            )
            call, op = ("allreduce", MAX) if name == "max" else (name, SUM)
            results = [block * blocks for blocks in due]
            self.call(parties, call, U8, len(block), [block * sent] * 3, results, op)
        self.finishes(parties)
        seen = self.middleman.all_bytes() + self.sums_of_uploads()
        found = {what for what, forms in secrets.items() if any(form in seen for form in forms)}
        return found, set(secrets)

    def sums_of_uploads(self):
        """The aggregator may add what it likes, in lanes of any width."""
        uploads = [{c.number: c.data for c in self.middleman.seen("chunk", "up", p)} for p in "abc"]
        calls = [[of[n] for of in uploads] for n in uploads[0] if all(n in of for of in uploads)]
        return b"".join(added(width, blocks) for blocks in calls for width in (1, 4, 8, 16))

    def test_it_finds_nothing(self):
        found, _ = self.exercise(f"{SECURE} reveal_to_peers=on")
        self.assertEqual(found, set())
        self.assertEqual(self.audit("job_started")[0]["secure_aggregation"], "on")

    def test_it_finds_everything_without_the_mode(self):
        found, everything = self.exercise("parties=a,b,c")
        self.assertEqual(found, everything)

    def repeated_blocks(self, keys):
        """Of 16 bytes, among all chunks of equal calls on zeros in two jobs."""
        zeros = [0] * 10000
        for _ in range(2):
            parties = self.watched_job(f"{keys} window=64KiB")
            for _ in range(2):
                self.call(parties, "allreduce", F32, 10000, [zeros] * 3, [zeros] * 3)
                self.call(parties, "alltoall", F32, 3000, [zeros[:9000]] * 3, [zeros[:9000]] * 3)
            self.finishes(parties)
        sent = b"".join(c.data for c in self.middleman.seen("chunk", "up") if len(c.data) > 16)
        self.ones = int.from_bytes(sent, "little").bit_count() / (8 * len(sent))
        blocks = [sent[at : at + 16] for at in range(0, len(sent), 16)]
        self.assertGreater(len(blocks), 40000)
        return len(blocks) - len(set(blocks))

    def test_equal_inputs_look_unrelated(self):
        self.assertEqual(self.repeated_blocks(SECURE), 0)
        self.assertAlmostEqual(self.ones, 0.5, delta=0.002)

    def test_equal_inputs_look_equal_without_the_mode(self):
        self.assertGreater(self.repeated_blocks("parties=a,b,c"), 40000)

    def test_an_unfit_value_stays_with_its_party(self):
        parties = self.watched_job()
        for party, value in zip(parties, (1, 987654321e9, 1), strict=True):
            order(party, "allreduce", F32, 7778, [0] * 7777 + [value], 0)
        answers = [party.says() for party in parties]
        self.assertEqual([answer.split()[0] for answer in answers], ["TUTTI_ERR_ABORTED"] * 3)
        self.assertEqual(["7777" in answer for answer in answers], [False, True, False])
        self.assertEqual(self.middleman.seen("chunk", "up", "b"), [])
        self.assertNotIn(b"send[", self.middleman.all_bytes())
        self.assertNotIn("send[", self.log())

    def test_a_key_that_shares_its_file_with_the_certificate_stays_at_home(self):
        self.join_files("a/cert.pem", "a/cert.pem", "a/key.pem")
        self.finishes(self.watched_job())
        self.assertIn(b"BEGIN CERTIFICATE", self.middleman.all_bytes())
        self.assertNotIn(b"PRIVATE KEY", self.middleman.all_bytes())

    def test_a_party_written_from_the_docs_fits_in_and_reads_only_its_own(self):
        parties = [self.watched(site) for site in "ab"]
        written = WrittenParty(self.folder / "c", self.port, "a,b,c")
        self.addCleanup(written.session.close)
        self.assertEqual([party.says() for party in parties], ["rank 0 of 3", "rank 1 of 3"])
        own, sums = [1, 2, 3, 4, 5, 2**64 - 6], [3, 6, 9, 12, 15, 2**64 - 18]
        with ThreadPoolExecutor() as pool:
            for name, argument, count, results, due in (
                ("allreduce", own, 6, [sums] * 2, sums),
                ("reduce_scatter", own, 2, [sums[:2], sums[2:4]], sums[4:]),
                ("broadcast", 6, 6, [own] * 2, own),
                ("gather", own, 6, [own * 3, []], None),
                ("scatter", 2, 2, [own[:2], own[2:4]], own[4:]),
            ):
                result = pool.submit(getattr(written, name), argument)
                self.call(parties, name, U64, count, [own] * 2, results)
                self.assertEqual(result.result(60), due, name)
                if name == "reduce_scatter":
                    others = values_of(self.middleman.seen("chunk", "down", "b")[-1].data)
                    key = derive(written.common, written.salt, "result mask")
                    self.assertNotIn(sums[2:4], [others, masked(others, key, -1, 2)])
        for secret in (written.common, *written.pairs):
            with self.assertRaises(InvalidTag):
                written.unseal(secret, 1, self.middleman.seen("chunk", "down", "b")[-1].data)


if __name__ == "__main__":
    unittest.main()
