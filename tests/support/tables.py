"""CSV files for the examples to read, and the tables that they print."""

import csv

from support.programs import BUILD, HEART

EXAMPLES = BUILD / "examples"


def write_sites(folder, header, sites, missing=("",)):
    """Writes site-0.csv and so on, with the marks in turn for None. Returns their pattern."""
    folder.mkdir(exist_ok=True)
    for rank, rows in enumerate(sites):
        with (folder / f"site-{rank}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(header)
            for index, row in enumerate(rows):
                mark = missing[index % len(missing)]
                writer.writerow([mark if value is None else value for value in row])
    return folder / "site-{rank}.csv"


def read_hospitals():
    """The header, and each site's rows with None for a missing value."""
    sites = []
    for rank in range(4):
        header, *rows = csv.reader((HEART / f"site-{rank}.csv").read_text().splitlines())
        sites.append([[None if field == "?" else float(field) for field in row] for row in rows])
    return header, sites


def fields(text):
    return [line.split("\t") for line in text.splitlines()]
