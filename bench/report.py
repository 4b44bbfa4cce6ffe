"""Turns the benchmark's samples into Markdown tables and a plot."""

import math
from dataclasses import dataclass, field
from statistics import geometric_mean, median

OURS = "tutti"


@dataclass
class Case:
    title: str
    # Microseconds per call in each round, by collective, library and bytes.
    samples: dict[str, dict[str, dict[int, list[float]]]] = field(default_factory=dict)

    def add(self, library: str, output: str) -> None:
        for line in output.splitlines():
            collective, nbytes, microseconds = line.split()
            by_size = self.samples.setdefault(collective, {}).setdefault(library, {})
            by_size.setdefault(int(nbytes), []).append(float(microseconds))

    def ratios(self, collective: str) -> dict[int, float]:
        """The fastest peer's median over ours."""
        libraries = self.samples[collective]
        peers = [by_size for name, by_size in libraries.items() if name != OURS]
        return {
            nbytes: min(median(p[nbytes]) for p in peers if nbytes in p) / median(times)
            for nbytes, times in libraries[OURS].items()
        }


def size_name(nbytes: int) -> str:
    for shift, unit in ((20, "MiB"), (10, "KiB")):
        if nbytes >= 1 << shift and nbytes % (1 << shift) == 0:
            return f"{nbytes >> shift} {unit}"
    return f"{nbytes} B"


def time_cell(times: list[float] | None) -> str:
    """The median, and half the range between the quartiles as a share of it."""
    if not times:
        return ""
    middle, ordered = median(times), sorted(times)
    spread = (ordered[-1 - len(times) // 4] - ordered[len(times) // 4]) / 2 / middle
    digits = max(0, 2 - math.floor(math.log10(middle)))
    return f"{middle:,.{min(digits, 2)}f} ±{spread:.0%}"


def ratio_cells(ratios: dict[int, float], sizes: list[int]) -> list[str]:
    values = [ratios.get(nbytes) for nbytes in sizes] if 0 not in ratios else [ratios[0]]
    cells = ["" if r is None else f"**{r:.2f}**" if r < 0.995 else f"{r:.2f}" for r in values]
    cells += [""] * (len(sizes) - len(cells))
    return [*cells, f"{geometric_mean(ratios.values()):.2f}"]


def table(rows: list[list[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(rows[0]) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], rule, *rows[1:]])


def times_table(case: Case, collective: str, sizes: list[int]) -> str:
    rows = [[f"{case.title}, µs", *map(size_name, sizes), "mean"]]
    for library, by_size in case.samples[collective].items():
        rows.append([library, *(time_cell(by_size.get(n, by_size.get(0))) for n in sizes), ""])
    return table([*rows, ["ratio", *ratio_cells(case.ratios(collective), sizes)]])


def ratios_table(case: Case, collectives: list[str], sizes: list[int]) -> str:
    rows = [[f"{case.title}, ratio", *map(size_name, sizes), "mean"]]
    return table(rows + [[name, *ratio_cells(case.ratios(name), sizes)] for name in collectives])


def limits_table(case: Case, sizes: list[int]) -> str:
    rows = [[f"{case.title}, µs", *map(size_name, sizes)]]
    for test, libraries in case.samples.items():
        rows += [[test, *(time_cell(times.get(n)) for n in sizes)] for times in libraries.values()]
    return table(rows)


def plot(cases: list[Case], collective: str, sizes: list[int]) -> str:
    """An SVG of the ratio against size, with a line for each case."""
    colours = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"]
    top = max(2.0, *(ratio for case in cases for ratio in case.ratios(collective).values()))

    def x(index: int) -> float:
        return 70 + index * 400 / max(1, len(sizes) - 1)

    def y(ratio: float) -> float:
        return 280 - 230 * ratio / math.ceil(top)

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="720" height="320" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="720" height="320" fill="white"/>',
        f'<text x="30" y="25">f32 {collective}: the time of the fastest peer over that of tutti'
        "</text>",
    ]
    for level in range(math.ceil(top) + 1):
        shade = "#000" if level == 1 else "#ddd"
        parts.append(f'<path d="M60 {y(level):.0f}H480" stroke="{shade}"/>')
        parts.append(f'<text x="30" y="{y(level) + 4:.0f}">{level}x</text>')
    for index, nbytes in enumerate(sizes):
        parts.append(f'<text x="{x(index):.0f}" y="302" text-anchor="middle">')
        parts[-1] += f"{size_name(nbytes)}</text>"
    for row, (case, colour) in enumerate(zip(cases, colours, strict=False)):
        ratios = case.ratios(collective)
        points = " ".join(f"{x(i):.0f},{y(ratios[n]):.0f}" for i, n in enumerate(sizes))
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        parts.append(f'<text x="500" y="{70 + 22 * row}" fill="{colour}">{case.title}</text>')
    return "\n".join([*parts, "</svg>\n"])
