"""Runs the same calls through the library and the single header, in turns.

A ratio is the single header's time over the library's. It is the median over pairs of runs that
follow each other, as the machine's own speed drifts by more than the two differ."""

import argparse
from pathlib import Path
from statistics import geometric_mean, median

import report
from compare import LINK_NAMES, SIZES
from peers import SOURCES, Link, Tutti, output_of


def build_drivers(build: Path) -> list[Tutti]:
    """The single header gets -O2 and nothing else, as its users are told."""
    output_of(["ninja", "-C", str(build), "tutti", "bench/driver_tutti", "packaging/tutti.h"])
    header, compiled = build / "packaging/tutti.h", build / "bench/single_header.o"
    output_of(["cc", "-O2", "-DTUTTI_IMPLEMENTATION", "-xc", "-c", str(header), f"-o{compiled}"])
    single = Tutti(build, "single header", "bench/driver_single_header")
    sources = [str(SOURCES / "driver.c"), str(SOURCES / "peer_tutti.c"), str(compiled)]
    flags = ["-O2", "-D_GNU_SOURCE", f"-I{header.parent}", "-pthread"]
    output_of(["cc", *flags, *sources, "-o", str(build / single.driver)])
    return [Tutti(build), single]


def time_pairs(drivers: list[Tutti], link: Link, call: list[str], rounds: int) -> float:
    ratios = []
    for turn in range(rounds):
        order = drivers[:: 1 if turn % 2 else -1]
        times = {driver.name: float(driver.run(link, 2, call).split()[-1]) for driver in order}
        ratios.append(times[drivers[1].name] / times[drivers[0].name])
    return median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--sizes", default=SIZES, help="bytes of one rank's block")
    parser.add_argument("--collectives", nargs="+", default=["allreduce"])
    options = parser.parse_args()
    sizes = [int(size) for size in options.sizes.split(",")]
    drivers = build_drivers(options.build.resolve())

    ratios: list[float] = []
    rows = [["2 ranks, ratio", *map(report.size_name, sizes)]]
    for link, link_name in LINK_NAMES.items():
        for collective in options.collectives:
            row = [time_pairs(drivers, link, [collective, str(n)], options.rounds) for n in sizes]
            rows.append([f"{collective}, {link_name}", *(f"{ratio:.2f}" for ratio in row)])
            ratios += row
    print(report.table(rows))
    print(f"geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
