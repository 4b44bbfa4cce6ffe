"""A consortium made by `tutti pki`, its aggregator, and parties that a test steers."""

import json
import os
import shutil
import socket
import subprocess
import time

from support.programs import BUILD, ROOT, TUTTI, ProgramTest

TOOLS = ROOT / "build/tools"
PYTHON = TOOLS / "python/bin/python"
PROXY_VARIABLES = ["grpc_proxy", "https_proxy", "http_proxy", "no_proxy", "no_grpc_proxy"]

for variable in PROXY_VARIABLES:
    os.environ.pop(variable, None)
    os.environ.pop(variable.upper(), None)


class Party:
    def __init__(self, process):
        self.process = process

    def says(self):
        return self.process.stdout.readline().strip()

    def tell(self, order):
        self.process.stdin.write(order + "\n")
        self.process.stdin.flush()

    def leave(self):
        self.process.stdin.close()


class FederationTest(ProgramTest):
    def tool(self, path):
        if not (TOOLS / path).exists():
            self.skipTest(f"{path} is missing; tests/tools.sh fetches it")
        return TOOLS / path

    def free_port(self):
        """A socket that is bound, but does not listen, keeps the port from others."""
        holder = self.enterContext(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def start(self, *command, env=None, **options):
        options = {"text": True, "errors": "surrogateescape", "cwd": self.folder} | options
        process = subprocess.Popen(list(map(str, command)), env=os.environ | (env or {}), **options)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def eventually(self, condition, what):
        deadline = time.monotonic() + 20
        while not (result := condition()):
            self.assertLess(time.monotonic(), deadline, what)
            time.sleep(0.02)
        return result

    def await_port(self, port):
        def is_open():
            with socket.socket() as caller:
                return caller.connect_ex(("127.0.0.1", port)) == 0

        self.eventually(is_open, f"nothing listens on port {port}")

    def pki(self, *words):
        return self.succeeds(TUTTI, "pki", *words, cwd=self.folder).stdout

    def found(self, parties="a,b"):
        self.port = self.free_port()
        self.pki("init", f"address=localhost:{self.port}", f"parties={parties}")
        for name in parties.split(","):
            self.enrol(name)

    def enrol(self, name, *words, site=None):
        site = site or name
        self.pki("request", f"dir={site}")
        self.pki("sign", f"request={site}/request.pem", f"name={name}", *words)
        shutil.copytree(self.folder / "pki/parties" / name, self.folder / site, dirs_exist_ok=True)

    def serve(self, *keys):
        log = self.enterContext((self.folder / "server.log").open("ab"))
        words = ["config=pki/server/tutti.conf", f"listen=127.0.0.1:{self.port}", *keys]
        self.server = self.start(TUTTI, "serve", *words, stdout=subprocess.PIPE, stderr=log)
        self.assertIn("listening on", self.server.stdout.readline(), self.log())

    def log(self):
        return (self.folder / "server.log").read_text(errors="replace")

    def audit(self, event=None):
        text = (self.folder / "pki/server/audit.jsonl").read_bytes().decode("ascii")
        lines = [json.loads(line) for line in text[: text.rfind("\n")].splitlines()]
        return [line for line in lines if event in (None, line["event"])]

    def party(self, site, keys="", env=None, **options):
        env = {"TUTTI_CONFIG": f"config={site}/tutti.conf {keys}"} | (env or {})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return Party(self.start(BUILD / "tests/puppet", env=env, **pipes, **options))

    def job(self, *sites, keys="", env=None):
        parties = [self.party(site, keys, env) for site in sites]
        for rank, party in enumerate(parties):
            self.assertEqual(party.says(), f"rank {rank} of {len(sites)}")
        return parties

    def sums(self, parties):
        for party in parties:
            party.tell("sum")
        for party in parties:
            self.assertEqual(party.says(), str(len(parties) * (len(parties) + 1) // 2))

    def finishes(self, parties):
        self.sums(parties)
        for party in parties:
            party.leave()
        for party in parties:
            self.assertEqual(party.says(), "TUTTI_OK")

    def check(self, site, *keys, **options):
        words = [TUTTI, "check", f"config={site}/tutti.conf", *keys]
        return self.succeeds(*words, cwd=self.folder, **options)

    def diagnoses(self, step, status, words, site, *keys, env=None, at_once=True):
        """Both `tutti check` and, unless it should keep trying, tutti_init name the mistake."""
        command = [TUTTI, "check", f"config={site}/tutti.conf", *keys]
        exit_status = 2 if status == "TUTTI_ERR_CONFIG" else 1
        done = self.fails(exit_status, status, *command, cwd=self.folder, env=env)
        self.assertRegex(done.stdout.splitlines()[-1], f"^FAILED  {step}: .*{words}")
        start = time.monotonic()
        patience = "" if at_once else "connect_timeout=300ms"
        answer = self.party(site, " ".join([*keys, patience]), env).says()
        self.assertRegex(answer, f"^{status if at_once else 'TUTTI_ERR_TIMEOUT'} .*{words}")
        self.assertLess(time.monotonic() - start, 5)
        return done.stdout + done.stderr + answer

    def openssl(self, line, *more):
        return self.succeeds("openssl", *line.split(), *more, cwd=self.folder).stdout

    def certify(self, name, subject, issuer, *extensions, key="ec", days=90):
        """Makes NAME.key and NAME.pem with openssl. `issuer` is the stem of a CA's two files."""
        kind = "rsa:2048" if key == "rsa" else "ec -pkeyopt ec_paramgen_curve:P-256"
        files = f"-newkey {kind} -nodes -keyout {name}.key"
        if not issuer:
            self.openssl(f"req -x509 {files} -days {days} -out {name}.pem -subj", subject)
            return
        (self.folder / "extensions").write_text("\n".join(extensions))
        self.openssl(f"req -new {files} -out {name}.csr -subj", subject)
        signer = f"-CA {issuer}.pem -CAkey {issuer}.key -extfile extensions"
        self.openssl(f"x509 -req -in {name}.csr {signer} -days {days} -out {name}.pem")

    def join_files(self, target, *sources):
        text = "".join((self.folder / source).read_text() for source in sources)
        (self.folder / "next").write_text(text)
        (self.folder / "next").replace(self.folder / target)
