"""Secure aggregation against an aggregator that cheats."""

import shutil
import unittest

from cryptography.hazmat.primitives.asymmetric import x25519
from support.federation import FederationTest
from support.notes import wire
from support.watched import MARKER, SECURE, U8, U64, WatchedTest, order


class CheatsAtTheStart(WatchedTest):
    def cheat_on_a(self, kind, change):
        def cheat(party, way, note):
            if (party, way) == ("a", "down") and note.HasField(kind):
                change(getattr(note, kind))

        self.middleman.cheat = cheat

    def ends_before_any_data(self, words, status="TUTTI_ERR_AUTH", keys=SECURE, sites="abc"):
        del self.middleman.record[:]
        parties = [self.watched(site, keys) for site in sites]
        for party in parties:
            party.tell(f"share {MARKER.decode()}")
        self.assertRegex(parties[0].says(), f"^{status} .*{words}")
        for party in parties[1:]:
            answer = party.says()
            self.assertRegex(party.says() if answer.startswith("rank") else answer, "^TUTTI_ERR")
        self.assertEqual(self.middleman.seen("call", "up", "a"), [])
        self.assertEqual(self.middleman.seen("chunk"), [])

    def test_it_swaps_a_key(self):
        def swap(offer):
            offer.key = x25519.X25519PrivateKey.generate().public_key().public_bytes_raw()

        self.cheat_on_a("offer", swap)
        self.ends_before_any_data("refuses the key of rank . .*signature is wrong")

    def test_it_changes_a_setting(self):
        self.cheat_on_a("offer", lambda offer: setattr(offer, "reveal_to_peers", True))
        self.ends_before_any_data("signature is wrong")

    def test_it_passes_off_another_certificate(self):
        self.enrol("mallory")
        self.certify("outsider", "/CN=b", None)
        for file, words in (
            ("pki/server/cert.pem", "unsuitable certificate purpose"),
            ("mallory/cert.pem", "the certificate is that of 'mallory'"),
            ("outsider.pem", "self-signed"),
        ):
            text = (self.folder / file).read_text()
            self.cheat_on_a("offer", lambda offer, text=text: setattr(offer, "certificates", text))
            self.ends_before_any_data(words)

    def test_it_replays_an_earlier_job(self):
        self.finishes(self.watched_job())
        earlier = [
            note for party, way, note in self.middleman.record if (party, way) == ("a", "down")
        ]
        for kinds in (["offer"], ["offer", "confirmation"]):

            def replay(party, way, note, kinds=kinds):
                kind = note.WhichOneof("body")
                if (party, way) == ("a", "down") and kind in kinds:
                    rank = getattr(note, kind).rank
                    same = (old for old in earlier if old.HasField(kind))
                    note.CopyFrom(next(old for old in same if getattr(old, kind).rank == rank))

            self.middleman.cheat = replay
            self.ends_before_any_data("did not sign this party's transcript")

    def test_it_shows_parties_different_rosters(self):
        def hide_c_from_a(party, way, note):
            kind = note.WhichOneof("body")
            if (party, way, kind) == ("a", "down", "start"):
                del note.start.names[2]
            elif (party, way) == ("a", "down") and 2 in (note.offer.rank, note.confirmation.rank):
                note.Clear()

        self.middleman.cheat = hide_c_from_a
        self.ends_before_any_data("transcript|not due", keys=f"{SECURE} min_parties=2")
        self.ends_before_any_data("with 2 parties, and this one needs 3")

    def test_it_reorders_the_roster_or_moves_a_party(self):
        self.cheat_on_a("start", lambda start: start.names.reverse())
        self.ends_before_any_data("against this party's parties")
        self.cheat_on_a("start", lambda start: setattr(start, "rank", 1))
        self.ends_before_any_data("gave this party the place of 'b'")

    def test_it_gives_parties_different_chunks(self):
        self.cheat_on_a("start", lambda start: setattr(start, "chunk_bytes", 4096))
        self.ends_before_any_data("did not sign this party's transcript")

    def test_it_adds_itself_as_a_party(self):
        def widen(_party, way, note):
            if way == "up" and note.HasField("hello"):
                note.hello.parties = "a,b,c,mallory"

        self.middleman.cheat = widen
        self.enrol("mallory")
        self.party("mallory", "secure_aggregation=on parties=a,b,c,mallory")
        self.ends_before_any_data("rank 3 is 'mallory'")

    def test_it_turns_the_mode_off(self):
        for admits_it, status, words in (
            (True, "TUTTI_ERR_MISMATCH", "with secure_aggregation=off"),
            (False, "TUTTI_ERR_PEER", ""),
        ):

            def turn_off(_party, way, note, admits_it=admits_it):
                if way == "up" and note.HasField("hello"):
                    note.hello.secure_aggregation = False
                elif way == "down" and note.HasField("start"):
                    note.start.secure_aggregation = not admits_it

            self.middleman.cheat = turn_off
            self.ends_before_any_data(words, status)

    def test_it_ignores_a_revocation(self):
        shutil.copytree(self.folder / "pki", self.folder / "copy")
        self.pki("revoke", "dir=copy", "name=b")
        shutil.copy(self.folder / "copy/server/crl.pem", self.folder / "a/crl.pem")
        self.ends_before_any_data(r"rank 1 \(b\): the certificate .* was revoked")

    def test_it_holds_the_ca_and_plays_a_partner(self):
        def fingerprint(site):
            return (
                self.openssl(f"x509 -noout -fingerprint -sha256 -in {site}/cert.pem")
                .split("=")[1]
                .strip()
            )

        pins = {site: fingerprint(site) for site in "abc"}
        named = f"peers='c:{pins['c']}, b:{pins['a']}, b={pins['b'].replace(':', '').lower()}'"
        bare = f"peers={','.join(pins.values())}"
        parties = [
            self.watched("a", f"{SECURE} {named}"),
            self.watched("b", f"{SECURE} {bare}"),
            self.watched("c"),
        ]
        self.assertEqual([party.says() for party in parties], [f"rank {r} of 3" for r in range(3)])
        self.finishes(parties)

        shutil.rmtree(self.folder / "b")
        self.pki("revoke", "name=b")
        self.enrol("b")
        self.finishes(self.watched_job())
        self.watched("b")
        self.ends_before_any_data(
            "peers pins another certificate for 'b'", keys=f"{SECURE} {bare}", sites="ac"
        )


class CheatsWithData(WatchedTest):
    def refuses_block(self, name, change, warm=False):
        """`change` gets the chunk for b, and those that went up before."""
        parties = self.watched_job()
        block = list(MARKER)
        if warm:
            self.call(parties, name, U8, len(block), [block * 3] * 3, [[]] * 3)

        def cheat(party, way, note):
            if (party, way) == ("b", "down") and note.HasField("chunk"):
                change(note.chunk, lambda sender: self.middleman.seen("chunk", "up", sender))

        self.middleman.cheat = cheat
        for party in parties:
            order(party, name, U8, len(block), block * 3, 0)
        self.assertRegex(parties[1].says(), "^TUTTI_ERR_AUTH .*altered or misdirected")
        for party in (parties[0], parties[2]):
            party.leave()
            self.assertRegex(party.says() or party.says(), "^TUTTI_ERR_AUTH .*rank 1 .*altered")
        self.assertNotIn(MARKER[:16], self.middleman.all_bytes())
        self.middleman.cheat = lambda party, way, note: None
        del self.middleman.record[:]

    def test_it_alters_a_block(self):
        def flip(chunk, _sent_by):
            chunk.data = bytes([chunk.data[0] ^ 1]) + chunk.data[1:]

        for name in ("broadcast", "scatter"):
            self.refuses_block(name, flip)

    def test_it_redirects_a_block(self):
        def give_the_block_for_c(chunk, sent_by):
            chunk.data = self.eventually(lambda: [c for c in sent_by("a") if c.peer == 2], "none")[
                0
            ].data

        def name_another_sender(chunk, _sent_by):
            chunk.peer = 2 - chunk.peer

        def reflect(chunk, sent_by):
            chunk.data = self.eventually(
                lambda: [c for c in sent_by("b") if c.peer == chunk.peer], "none"
            )[0].data

        self.refuses_block("scatter", give_the_block_for_c)
        self.refuses_block("allgather", name_another_sender)
        self.refuses_block("alltoall", reflect)

    def test_it_replays_the_block_of_an_earlier_call(self):
        def replay(chunk, sent_by):
            chunk.data = sent_by("a")[0].data

        self.refuses_block("broadcast", replay, warm=True)

    def test_it_swaps_the_chunks_of_a_block(self):
        parties = self.watched_job(f"{SECURE} window=64KiB")

        def repeat_the_first(party, way, note):
            if (party, way) == ("b", "down") and note.HasField("chunk"):
                note.chunk.data = self.middleman.seen("chunk", "up", "a")[0].data

        self.middleman.cheat = repeat_the_first
        for party in parties:
            order(party, "broadcast", U8, 2 * (32768 - 16), [], 0)
        self.assertRegex(parties[1].says(), "^TUTTI_ERR_AUTH .*altered or misdirected")

    def test_it_answers_before_it_has_the_input(self):
        """In place, the party would send that answer back, with the result's mask taken off."""
        parties = self.watched_job(f"{SECURE} window=64KiB")

        def answer_at_once(party, way, note):
            if way == "up" and note.HasField("call"):
                self.middleman.forwards = False
                for offset in range(0, 8 * 32768, 32768):
                    chunk = wire.Chunk(
                        number=1, hash=note.call.record.hash, offset=offset, data=bytes(32768)
                    )
                    self.middleman.tell(party, wire.AggregatorNote(chunk=chunk))

        self.middleman.cheat = answer_at_once
        order(parties[0], "allreduce", U64, 8 * 4096, [], 0)
        self.assertRegex(parties[0].says(), "^TUTTI_ERR_PEER .*before it had this party's input")
        self.assertLessEqual(len(self.middleman.seen("chunk", "up")), 2)

    def test_it_gives_credit_and_never_acknowledges(self):
        """A party keeps what is not acknowledged, so it must stop at its window."""
        parties = self.watched_job(f"{SECURE} window=64KiB timeout=1")

        def withhold(party, way, note):
            if (party, way) == ("a", "down") and note.HasField("ack"):
                note.ack = last

        last = self.middleman.seen("ack", "down", "a")[-1]
        self.middleman.cheat = withhold
        for party in parties:
            order(party, "broadcast", U8, 500000, [], 0)
        self.assertRegex(parties[0].says(), "^TUTTI_ERR_TIMEOUT")
        self.assertLessEqual(len(self.middleman.seen("chunk", "up")), 2)


class Mistakes(FederationTest):
    def test_each_is_named(self):
        self.found("a,b,c")
        digits = "0123456789abcdef" * 4
        for keys, words in (
            ("secure_aggregation=on", "needs parties=a,b,c in this party's own config"),
            (f"peers=b:{digits}", "peers would be unused"),
            (f"{SECURE} peers=b:{digits}", "peers has no fingerprint for 'c'"),
            (f"{SECURE} peers=b:{digits},d:{digits}", "peers names 'd'"),
            (f"{SECURE} peers=b:{digits[1:]}", "bad entry 'b:1234"),
            (f"{SECURE} peers=b:{digits}0", "bad entry 'b:0123"),
            (f"{SECURE} peers=b:{digits},", "bad entry ''"),
            (f"{SECURE} peers={','.join([digits] * 4)}", "more fingerprints than parties"),
            (f"{SECURE} fraction_bits=63", "from 0 to 62"),
        ):
            self.assertRegex(self.party("a", keys).says(), f"^TUTTI_ERR_CONFIG .*{words}")
        own = f"peers={','.join([digits] * 3)}"
        self.diagnoses(
            "chain",
            "TUTTI_ERR_AUTH",
            "pins another certificate for 'a'",
            "a",
            *SECURE.split(),
            own,
        )


if __name__ == "__main__":
    unittest.main()
