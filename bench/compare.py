"""Runs the same calls through tutti and its peers, in turns, and prints the tables."""

import argparse
import sys
from pathlib import Path

import report
from peers import Library, Link, build_libraries, output_of

SIZES = "8,1024,65536,1048576,16777216,67108864"
COLLECTIVES = (
    "allreduce,reduce,reduce_scatter,reduce_scatterv,broadcast,allgather,allgatherv,"
    "gather,gatherv,scatter,scatterv,alltoall,alltoallv,barrier"
)
LINK_NAMES: dict[Link, str] = {"shm": "shared memory", "tcp": "TCP"}


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--conda", type=Path, default=Path("build/openmpi5"), help="Open MPI 5")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sizes", default=SIZES, help="bytes of one rank's block")
    parser.add_argument("--collectives", default=COLLECTIVES, help="beyond 2 ranks, the first")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--links", nargs="+", choices=list(LINK_NAMES), default=list(LINK_NAMES))
    parser.add_argument("--times", action="store_true", help="print every collective's times")
    parser.add_argument("--plot", type=Path, help="write an SVG here")
    return parser.parse_args()


def measure(
    libraries: list[Library], link: Link, ranks: int, options: argparse.Namespace
) -> report.Case:
    """The libraries take turns on each collective, so that all meet the machine's same moods."""
    case = report.Case(f"{ranks} ranks, {LINK_NAMES[link]}")
    for collective in options.collectives.split(",")[: None if ranks == 2 else 1]:
        print(f"{case.title}: {collective}", file=sys.stderr)
        for _ in range(options.rounds):
            for library in libraries:
                case.add(library.name, library.run(link, ranks, [collective, options.sizes]))
    return case


def main() -> None:
    options = read_options()
    sizes = [int(size) for size in options.sizes.split(",")]
    first, *others = options.collectives.split(",")
    libraries = build_libraries(options.build.resolve(), options.conda.resolve())
    if len(libraries) == 1:
        sys.exit("no peer is installed; bench/run.sh installs them")

    cases = []
    for ranks in options.ranks:
        for link in options.links:
            cases.append(case := measure(libraries, link, ranks, options))
            for collective in case.samples if options.times else [first]:
                print(f"{collective}:\n\n{report.times_table(case, collective, sizes)}", flush=True)
            if ranks == 2 and others:
                print(report.ratios_table(case, others, sizes), flush=True)

    limits = report.Case("no library")
    for _ in range(options.rounds):
        limits.add("bare", output_of([str(options.build / "bench/limits"), options.sizes]))
    print(report.limits_table(limits, sizes))
    if options.plot:
        options.plot.write_text(report.plot(cases, first, sizes), encoding="utf-8")


if __name__ == "__main__":
    main()
