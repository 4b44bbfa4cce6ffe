"""Runs the same calls through the library and the single header, in turns.

A ratio is the single header's time over the library's."""

import argparse
from pathlib import Path
from statistics import geometric_mean

import report
from compare import LINK_NAMES, SIZES
from peers import SOURCES, Tutti, output_of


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--sizes", default=SIZES, help="bytes of one rank's block")
    parser.add_argument("--collectives", nargs="+", default=["allreduce", "allgather"])
    options = parser.parse_args()
    sizes = [int(size) for size in options.sizes.split(",")]
    drivers = build_drivers(options.build.resolve())

    ratios: list[float] = []
    for link, link_name in LINK_NAMES.items():
        for collective in options.collectives:
            case = report.Case(f"{collective}, 2 ranks, {link_name}")
            for _ in range(options.rounds):
                drivers.reverse()
                for driver in drivers:
                    case.add(driver.name, driver.run(link, 2, [collective, options.sizes]))
            print(report.times_table(case, collective, sizes), flush=True)
            ratios += case.ratios(collective).values()
    print(f"geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
