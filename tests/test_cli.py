"""The tutti program, and jobs that other launchers start."""

import shutil
import signal
import socket
import subprocess
import time
import unittest
from pathlib import Path

from support.programs import BACKENDS, FEDERATED, TUTTI, ProgramTest

BENCH = [TUTTI, "bench", "--only", "barrier"]
IS_RANK_1 = 'case " $TUTTI_CONFIG " in *" rank=1 "*) true;; *) false;; esac'


def is_gone(pid, wait_s=0):
    for _ in range(1 + 100 * wait_s):
        try:
            if Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z":
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.01)
    return False


class Program(ProgramTest):
    def start(self, *command):
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def test_help_and_version(self):
        self.assertRegex(self.succeeds(TUTTI, "--version").stdout, r"^tutti \d+\.\d+\.\d+ ")
        for command in ["run", "serve", "bench"]:
            self.assertIn(command, self.succeeds(TUTTI, "--help").stdout)
            self.assertIn(f"usage: tutti {command}", self.succeeds(TUTTI, command, "--help").stdout)

    def test_mistakes_are_named(self):
        for status, words, arguments in [
            (2, "usage", ""),
            (2, "'walk' is not a command", "walk"),
            (2, "-n takes the number of ranks", "run -- true"),
            (2, "-n takes the number of ranks", "run -n x -- true"),
            (2, "the program is missing", "run -n 2 --"),
            (2, "did you mean 'timeout'", "run -n 2 timout=1 -- true"),
            (2, "sets address itself", "run -n 2 address=h:1 -- true"),
            (2, "'--np' is not an option", "run --np=2 -- true"),
            (127, "cannot run 'no-such-program'", "run -n 2 -- no-such-program"),
            (2, "a key for a rank", "serve backend=socket rank=1"),
            (2, "--only takes a collective", "bench --only everything"),
        ]:
            with self.subTest(arguments):
                self.fails(status, words, TUTTI, *arguments.split())

    def test_each_rank_gets_its_config_and_output_passes_through(self):
        script = 'echo "$TUTTI_CONFIG"; cat >&2'
        done = self.succeeds(TUTTI, "run", "-n3", "job=a b", "--", "sh", "-c", script, input="\1x")
        self.assertEqual(done.stderr, "\1x")
        for rank, line in enumerate(sorted(done.stdout.splitlines())):
            self.assertIn(f'job="a b" rank={rank} world_size=3', line)

    def test_the_first_failure_is_the_status_and_nothing_is_left(self):
        script = f"trap '' TERM; sleep 100 & echo $!; if {IS_RANK_1}; then exit 7; fi; wait"
        done = self.fails(7, "rank 1 failed", TUTTI, "run", "-n", 3, "--", "sh", "-c", script)
        self.assertEqual([is_gone(pid) for pid in done.stdout.split()], [True] * 3)

    def test_the_others_report_a_killed_rank(self):
        script = f'{IS_RANK_1} && {{ sleep 1; kill -9 $$; }} & exec "$0" bench'
        for backend in BACKENDS:
            command = [TUTTI, "run", "-n", 2, backend, "--", "sh", "-c", script, TUTTI]
            done = self.fails(137, "rank 1 failed with status 137 (Killed)", *command)
            self.assertRegex(done.stderr, r"tutti bench: .*rank 1 .* was lost.*TUTTI_ERR_PEER")

    def test_a_signal_ends_the_ranks(self):
        for number, status in [(signal.SIGTERM, 143), (signal.SIGKILL, -9)]:
            launcher = self.start(TUTTI, "run", "-n", 2, "sh", "-c", "echo $$; exec sleep 100")
            pids = [launcher.stdout.readline().strip() for _ in range(2)]
            launcher.send_signal(number)
            self.assertEqual(launcher.wait(10), status)
            self.assertEqual([is_gone(pid, wait_s=5) for pid in pids], [True] * 2)

    def test_serve_runs_job_after_job_until_sigterm(self):
        cases = [("backend=socket", "tracker=external")]
        cases += [("insecure=on", "backend=federated insecure=on")] * FEDERATED
        for server_keys, rank_keys in cases:
            server = self.start(TUTTI, "serve", "listen=127.0.0.1:0", "world_size=2", server_keys)
            line = server.stdout.readline()
            self.assertRegex(line, r"^listening on 127\.0\.0\.1:\d+\n$")
            for _ in range(2):
                ranks = [self.start(*BENCH, rank_keys, f"address={line.split()[2]}") for _ in "ab"]
                self.assertEqual([rank.wait(60) for rank in ranks], [0, 0])
            server.terminate()
            self.assertEqual(server.wait(10), 0)

    def test_bench_measures_every_collective(self):
        table = self.succeeds(TUTTI, "run", "-n", 2, "--", TUTTI, "bench", "--largest", 1).stdout
        rows = [line.split() for line in table.splitlines()[2:]]
        self.assertEqual(len({row[0] for row in rows}), 14)
        self.assertTrue(all(float(row[2]) > 0 for row in rows))

    def test_mpirun_starts_a_job(self):
        root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        for launcher in [["mpirun.openmpi", "--oversubscribe"], ["mpirun.mpich"]]:
            with self.subTest(launcher[0]), socket.socket() as holder:
                if not shutil.which(launcher[0]):
                    self.skipTest(f"{launcher[0]} is absent")
                holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                holder.bind(("127.0.0.1", 0))
                address = f"address=127.0.0.1:{holder.getsockname()[1]}"
                done = self.succeeds(*launcher, "-n", 3, *BENCH, address, env=root)
                self.assertIn("# 3 ranks", done.stdout)


if __name__ == "__main__":
    unittest.main()
