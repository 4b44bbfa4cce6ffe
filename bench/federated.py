"""The federated backend beside XGBoost's; then late, distant, many and secure parties."""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import report
from peers import SOURCES, output_of

BUILD = Path("build").resolve()
TUTTI = str(BUILD / "tutti")
XGBOOST = [str(BUILD / "tools/python/bin/python"), str(SOURCES / "xgboost_programs.py")]
SIZES = [8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 64 << 20]
THEIRS, DROP_IN = "XGBoost 3.2", "XGBoost's clients, tutti's server"
ROUND_TRIP_MS = 50


@dataclass
class Listener:
    pid: int
    port: int

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


@contextmanager
def listening(command: list[str]) -> Iterator[Listener]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            line = next(line for line in process.stdout if line.startswith("listening on"))
            yield Listener(process.pid, int(line.split(":")[-1]))
        finally:
            process.terminate()


def run_parties(command: list[str], settings: list[dict[str, str]]) -> str:
    """Rank 0's output."""
    others = [subprocess.Popen(command, env=os.environ | own) for own in settings[1:]]
    try:
        output = output_of(command, settings[0])
        if any(other.wait(60) != 0 for other in others):
            sys.exit(f"a party of {command[0]} failed")
        return output
    finally:
        for other in others:
            other.kill()


class Consortium:
    """All parties share one certificate."""

    def __init__(self, folder: str) -> None:
        self.party, self.server = f"{folder}/party", f"{folder}/server"
        output_of([TUTTI, "pki", "init", f"dir={folder}", "address=127.0.0.1:1", "parties=party"])
        output_of([TUTTI, "pki", "request", f"dir={self.party}"])
        request = [f"request={self.party}/request.pem", "name=party", f"out={self.party}"]
        output_of([TUTTI, "pki", "sign", f"dir={folder}", *request])

    def our_server(self, size: int, protocol: str = "tutti") -> list[str]:
        files = [f"{name}={self.server}/{name}.pem" for name in ("ca", "cert", "key")]
        keys = [f"world_size={size}", f"protocol={protocol}", "listen=127.0.0.1:0", "log=off"]
        return [TUTTI, "serve", *files, *keys]

    def their_server(self) -> list[str]:
        with socket.create_server(("127.0.0.1", 0)) as finder:
            port = finder.getsockname()[1]
        files = [f"{self.server}/{name}.pem" for name in ("ca", "cert", "key")]
        return [*XGBOOST, "serve", str(port), *files]

    def settings(self, port: int, size: int) -> list[dict[str, str]]:
        """Each rank's environment, for either kind of client."""
        ours = f"config={self.party}/tutti.conf address=127.0.0.1:{port} proxy=off"
        theirs = {
            "dmlc_communicator": "federated",
            "federated_server_address": f"127.0.0.1:{port}",
            "federated_world_size": size,
            "federated_server_cert_path": f"{self.party}/ca.pem",
            "federated_client_cert_path": f"{self.party}/cert.pem",
            "federated_client_key_path": f"{self.party}/key.pem",
        }
        return [
            {
                "TUTTI_CONFIG": f"{ours} rank={rank}",
                "XGBOOST_SETTINGS": json.dumps(theirs | {"federated_rank": rank}),
            }
            for rank in range(size)
        ]


def build_xgboost_driver() -> str:
    library = next(BUILD.glob("tools/python/lib/*/site-packages/xgboost/lib/libxgboost.so"))
    driver = str(BUILD / "bench/driver_xgboost")
    sources = [str(SOURCES / "driver.c"), str(SOURCES / "peer_xgboost.c"), str(library)]
    output_of(
        ["cc", "-O2", "-D_GNU_SOURCE", *sources, f"-Wl,-rpath,{library.parent}", "-o", driver]
    )
    return driver


def compare_with_xgboost(consortium: Consortium, rounds: int) -> None:
    theirs = build_xgboost_driver()
    case = report.Case("2 parties")
    peaks: dict[str, list[float]] = {}
    for _ in range(rounds):
        for name, server, driver in (
            (report.OURS, consortium.our_server(2), str(BUILD / "bench/driver_tutti")),
            (DROP_IN, consortium.our_server(2, "xgboost"), theirs),
            (THEIRS, consortium.their_server(), theirs),
        ):
            with listening(server) as listener:
                calls = [driver, "allreduce", ",".join(map(str, SIZES))]
                case.add(name, run_parties(calls, consortium.settings(listener.port, 2)))
                peaks.setdefault(name, []).append(listener.peak_mib())
        for name, server in (
            (DROP_IN, consortium.our_server(2, "xgboost")),
            (THEIRS, consortium.their_server()),
        ):
            with listening(server) as listener:
                case.add(
                    name, run_parties([*XGBOOST, "train"], consortium.settings(listener.port, 2))
                )

    times = case.samples["allreduce"]
    rows = [["2 parties, µs", *map(report.size_name, SIZES), "mean", "server's peak"]]
    for name, by_size in times.items():
        cells = [report.time_cell(by_size[n]) for n in SIZES]
        rows.append([name, *cells, "", f"{median(peaks[name]):.0f} MiB"])
    for name in (report.OURS, DROP_IN):
        ratios = [median(times[THEIRS][n]) / median(times[name][n]) for n in SIZES]
        cells = [f"{ratio:.2f}" for ratio in [*ratios, geometric_mean(ratios)]]
        rows.append([f"ratio: {name}", *cells, ""])
    print(report.table(rows))
    for name, by_size in case.samples["training"].items():
        print(f"a training, {name}: {report.time_cell([us / 1000 for us in by_size[0]])} ms")


def allreduce_once(
    settings: list[dict[str, str]], nbytes: int, calls: int, late_s: int = 0
) -> tuple[float, float]:
    """The seconds to join, and of the median call."""
    command = [str(BUILD / "bench/once"), str(nbytes), str(calls), str(late_s)]
    joining, call = run_parties(command, settings).split()
    return float(joining), float(call)


def measure_latecomer(consortium: Consortium, _rounds: int) -> None:
    with listening(consortium.our_server(2)) as server:
        allreduce_once(consortium.settings(server.port, 2), 256 << 20, 1, late_s=3)
        print(f"256 MiB with one party 3 s late: the server peaks at {server.peak_mib():.0f} MiB")


def delayed(port: int, megabits: int) -> list[str]:
    return [str(BUILD / "bench/delay"), str(port), str(ROUND_TRIP_MS), str(megabits)]


def bare_tcp_seconds(nbytes: int, megabits: int) -> float:
    """Until one stream's receiver has confirmed all of it."""

    def receive(listener: socket.socket) -> None:
        with listener.accept()[0] as connection:
            space = bytearray(1 << 20)
            while connection.recv_into(space):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=receive, args=[listener]).start()
        with (
            listening(delayed(listener.getsockname()[1], megabits)) as relay,
            socket.create_connection(("127.0.0.1", relay.port)) as connection,
        ):
            data = bytes(nbytes)
            start = time.perf_counter()
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
            return time.perf_counter() - start


def measure_distance(consortium: Consortium, rounds: int) -> None:
    rows = [[f"{ROUND_TRIP_MS} ms round trip, ms", "8 B", "64 MiB", "bare TCP, 64 MiB", "share"]]
    for megabits in (200, 1000, 10000):
        with (
            listening(consortium.our_server(2)) as server,
            listening(delayed(server.port, megabits)) as relay,
        ):
            settings = consortium.settings(relay.port, 2)
            small, large = (allreduce_once(settings, n, rounds)[1] for n in (8, 64 << 20))
        bare = median(bare_tcp_seconds(64 << 20, megabits) for _ in range(rounds))
        cells = [f"{seconds * 1000:,.0f}" for seconds in (small, large, bare)]
        rows.append([f"{megabits:,} Mbit/s", *cells, f"{bare / large:.0%}"])
    print(report.table(rows))


def measure_crowds(consortium: Consortium, rounds: int) -> None:
    rows = [["parties", "joining, ms", "8 B, ms", "1 MiB, ms", "16 MiB, ms", "server's peak"]]
    for size in (10, 100):
        with listening(consortium.our_server(size)) as server:
            settings = consortium.settings(server.port, size)
            start = time.perf_counter()
            allreduce_once(settings, 8, 1)
            seconds = [time.perf_counter() - start]
            seconds += [allreduce_once(settings, n, rounds)[1] for n in (8, 1 << 20, 16 << 20)]
            cells = [f"{value * 1000:,.1f}" for value in seconds]
            rows.append([str(size), *cells, f"{server.peak_mib():.0f} MiB"])
    print(report.table(rows))


def measure_secrecy(_consortium: Consortium, rounds: int) -> None:
    """Each party needs a certificate of its own here, which `tutti run` makes."""

    def run_once(size: int, mode: str, nbytes: int, calls: int) -> list[float]:
        launch = [TUTTI, "run", "-n", str(size), "backend=federated", f"secure_aggregation={mode}"]
        output = output_of([*launch, "--", str(BUILD / "bench/once"), str(nbytes), str(calls), "0"])
        return [float(seconds) * 1000 for seconds in output.split()]

    rows = [["parties, ms off → on", "joining", "8 B", "16 MiB", "ratio at 16 MiB"]]
    for size in (2, 4, 8, 16, 32):
        samples: dict[str, list[list[float]]] = {"off": [], "on": []}
        for _ in range(rounds):
            for mode, taken in samples.items():
                taken.append([*run_once(size, mode, 8, 50), run_once(size, mode, 16 << 20, 3)[1]])
        off, on = (
            [median(column) for column in zip(*taken, strict=True)] for taken in samples.values()
        )
        cells = [
            f"{a:,.{digits}f} → {b:,.{digits}f}"
            for a, b, digits in zip(off, on, (0, 2, 0), strict=True)
        ]
        rows.append([str(size), *cells, f"{on[-1] / off[-1]:.2f}"])
    print(report.table(rows))


def main() -> None:
    parts = {
        "xgboost": compare_with_xgboost,
        "late": measure_latecomer,
        "distant": measure_distance,
        "many": measure_crowds,
        "secure": measure_secrecy,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        consortium = Consortium(folder)
        for part in options.parts:
            parts[part](consortium, options.rounds)


if __name__ == "__main__":
    main()
