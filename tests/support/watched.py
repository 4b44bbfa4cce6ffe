"""Parties that make calls on given data, behind an aggregator that watches."""

import struct

from support.federation import FederationTest
from support.middleman import Middleman

SECURE = "secure_aggregation=on parties=a,b,c"
SUM, MAX = 0, 3
# The type's number, its letter for struct, and how its elements travel under a mask.
U8, I32, U64, F32, F64 = (
    (1, "B", 1, 0),
    (4, "i", 4, 0),
    (7, "Q", 8, 0),
    (10, "f", 8, 32),
    (11, "d", 16, 64),
)
MARKER = b"the patient in room 12 has a rare condition"


def plainly(kind, values):
    return struct.pack(f"<{len(values)}{kind[1]}", *values)


def order(party, name, kind, count, values, results, op=SUM):
    nbytes = results * struct.calcsize(kind[1])
    party.tell(f"call {name} {kind[0]} {op} {count} {nbytes} {plainly(kind, values).hex()}")


class WatchedTest(FederationTest):
    def setUp(self):
        super().setUp()
        self.found("a,b,c")
        self.serve("parties=a,b,c,mallory")
        self.middleman = Middleman(self.folder, self.port)
        self.addCleanup(self.middleman.close)
        self.through = f"address=localhost:{self.middleman.port}"

    def watched(self, site, keys=SECURE):
        return self.party(site, f"{self.through} {keys}")

    def watched_job(self, keys=SECURE):
        return self.job("a", "b", "c", keys=f"{self.through} {keys}")

    def call(self, parties, name, kind, count, inputs, results, op=SUM):
        for party, values, result in zip(parties, inputs, results, strict=True):
            order(party, name, kind, count, values, len(result), op)
        for party, result in zip(parties, results, strict=True):
            self.assertEqual(party.says(), plainly(kind, result).hex(), name)
