"""An aggregator that records every note, and may change it. It has the real one's certificate, and
leaves the honest work to that one."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from support.notes import Session, read_files, wire


class Middleman:
    def __init__(self, folder, real_port):
        self.folder, self.real_port = folder, real_port
        self.record = []  # (party, "up" or "down", note), as the party sent or got it
        self.cheat = lambda party, way, note: None
        self.to_party = {}
        self.forwards = True
        self.sessions = []
        handler = grpc.stream_stream_rpc_method_handler(
            self.serve, wire.PartyNotes.FromString, wire.AggregatorNotes.SerializeToString
        )
        service = grpc.method_handlers_generic_handler("tutti.v1.Aggregator", {"Session": handler})
        self.server = grpc.server(ThreadPoolExecutor(16), [service])
        key, cert, ca = read_files(folder / "pki/server", "key", "cert", "ca")
        credentials = grpc.ssl_server_credentials([(key, cert)], ca, True)
        self.port = self.server.add_secure_port("127.0.0.1:0", credentials)
        self.server.start()

    def close(self):
        for session in self.sessions:
            session.close()
        self.server.stop(0).wait()

    def tell(self, party, note):
        self.record.append((party, "down", note))
        self.to_party[party].put(wire.AggregatorNotes(notes=[note]))

    def carry_up(self, party, messages, session):
        try:
            for note in (note for message in messages for note in message.notes):
                self.record.append(
                    (party, "up", wire.PartyNote.FromString(note.SerializeToString()))
                )
                self.cheat(party, "up", note)
                if self.forwards:
                    session.send(note)
        except grpc.RpcError:
            pass

    def carry_down(self, party, session, to_party):
        for note in session.notes():
            try:
                self.cheat(party, "down", note)
            except Exception as error:  # or the party would wait, and the test with it
                note.verdict.CopyFrom(wire.Verdict(status=11, text=repr(error).encode()))
            if self.forwards:
                self.record.append((party, "down", note))
                to_party.put(wire.AggregatorNotes(notes=[note]))
        to_party.put(None)

    def serve(self, messages, context):
        party = context.auth_context()["x509_common_name"][0].decode()
        session = Session(self.folder / party, self.real_port)
        self.sessions.append(session)
        to_party = self.to_party[party] = queue.SimpleQueue()
        threading.Thread(target=self.carry_up, args=[party, messages, session], daemon=True).start()
        threading.Thread(
            target=self.carry_down, args=[party, session, to_party], daemon=True
        ).start()
        return iter(to_party.get, None)

    def seen(self, kind, way=None, party=None):
        return [
            getattr(note, kind)
            for name, direction, note in list(self.record)
            if note.WhichOneof("body") == kind
            and way in (None, direction)
            and party in (None, name)
        ]

    def all_bytes(self):
        return b"".join(note.SerializeToString() for _, _, note in list(self.record))
