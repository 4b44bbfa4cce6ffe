"""The hello, statistics, kmeans and hybrid examples, against answers in exact arithmetic."""

import bisect
import math
import os
import random
import statistics
import subprocess
import unittest
from fractions import Fraction

from support.federation import FederationTest
from support.programs import BACKENDS, FEDERATED, HEART, TUTTI, ProgramTest
from support.tables import EXAMPLES, fields, read_hospitals, write_sites

needs_hospitals = unittest.skipUnless(HEART.exists(), "the four hospitals' data is absent")


class TemplateTest(ProgramTest):
    def output(self, ranks, name, *arguments):
        """What the example prints, which must be the same on both backends."""
        program = ["--", EXAMPLES / name, *arguments]
        runs = [self.succeeds(TUTTI, "run", "-n", ranks, backend, *program) for backend in BACKENDS]
        self.assertEqual(runs[0].stdout, runs[-1].stdout)
        return runs[0].stdout

    def ends_the_job(self, words, ranks, name, *arguments):
        done = self.fails(1, words, TUTTI, "run", "-n", ranks, "--", EXAMPLES / name, *arguments)
        told = [line for line in done.stderr.splitlines() if line.startswith(f"{name}: ")]
        self.assertEqual(sum(words in line for line in told), ranks, done.stderr)
        self.assertEqual(done.stdout, "")


class Basics(TemplateTest):
    def test_hello_sums_the_ranks(self):
        for backend in BACKENDS:
            done = self.succeeds(TUTTI, "run", "-n", 3, backend, "--", EXAMPLES / "hello")
            self.assertEqual(sorted(done.stdout.splitlines()), [f"rank {r}: 6" for r in range(3)])

    @needs_hospitals
    @unittest.skipUnless(FEDERATED, "this build has no federated backend")
    def test_secure_aggregation_changes_only_the_last_digits(self):
        sites = HEART / "site-{rank}.csv"
        for name, *arguments in (
            ("statistics", sites),
            ("kmeans", HEART / "site-0.csv", 3),
            ("fedavg", sites, "{rank}.ckpt", 3),
        ):
            outputs = []
            for mode in ("off", "on"):
                folder = self.folder / f"{name}-{mode}"
                folder.mkdir()
                keys = ["backend=federated", f"secure_aggregation={mode}"]
                command = [TUTTI, "run", "-n", 4, *keys, "--", EXAMPLES / name, *arguments]
                outputs.append(self.succeeds(*command, cwd=folder).stdout.split())
            self.assertGreater(len(outputs[0]), 100)
            for plain, secure in zip(*outputs, strict=True):
                if plain != secure:
                    self.assertAlmostEqual(float(secure), float(plain), delta=1e-9, msg=name)

    def test_bad_arguments_are_explained(self):
        for name in ["statistics", "fedavg", "kmeans", "hybrid"]:
            self.fails(2, f"usage: {name} ", EXAMPLES / name)
            self.fails(2, f"usage: {name} ", EXAMPLES / name, "--help")
        for count in ["0", "-1", "", "3x", "2.5", "9" * 30]:
            self.fails(2, "K must be a whole number from 1", EXAMPLES / "kmeans", "a.csv", count)

    def test_a_full_disk_is_an_error(self):
        pattern = write_sites(self.folder, ["x"], [[[1]]])
        command = ["sh", "-c", '"$@" >/dev/full', "sh", EXAMPLES / "statistics", pattern]
        self.fails(1, "cannot write to standard output", *command)


class Statistics(TemplateTest):
    def compare(self, header, sites, pattern):
        title, *table = fields(self.output(len(sites), "statistics", pattern))
        self.assertEqual(title[:6], ["column", "count", "missing", "mean", "variance", "<-3sd"])
        self.assertEqual([line[0] for line in table], header)
        columns = zip(*(row for rows in sites for row in rows), strict=True)
        for (name, count, missing, mean, variance, *bins), column in zip(
            table, columns, strict=True
        ):
            with self.subTest(name):
                values = [Fraction(value) for value in column if value is not None]
                self.assertEqual([int(count), int(missing)], [len(values), column.count(None)])
                self.assertEqual([mean == "NA", variance == "NA"], [not values, len(values) < 2])
                centre = statistics.mean(values) if values else 0
                spread = statistics.variance(values) if len(values) > 1 else 0
                for printed, exact in [(mean, centre), (variance, spread)]:
                    if printed != "NA":
                        self.assertAlmostEqual(float(printed), exact, delta=1e-13 * abs(exact))
                edges = [step * (math.sqrt(spread) or 1) for step in range(-3, 4)]
                places = [bisect.bisect(edges, value - centre) for value in values]
                self.assertEqual(list(map(int, bins)), [places.count(bin) for bin in range(8)])

    def test_hard_columns_and_an_empty_site(self):
        draw = random.Random(1)

        def row():
            skewed = draw.expovariate(1) * draw.choice([-1, 1])
            gappy = draw.choice([None, draw.gauss(5, 2)])
            return [1e12 + draw.gauss(0, 1), skewed, gappy, 0.1, None, None]

        header = ["large mean", "long tails", "gaps", "constant", "one value", "no value"]
        sites = [[row() for _ in range(rows)] for rows in (300, 0, 41)]
        sites[2][0][4] = 7.5
        marks = ["", "?", "NA", "N/A", "n/a", "#N/A", "NULL", "null"]
        self.compare(header, sites, write_sites(self.folder, header, sites, marks))

    @needs_hospitals
    def test_four_hospitals(self):
        self.compare(*read_hospitals(), HEART / "site-{rank}.csv")

    def test_bad_input_ends_the_job(self):
        pattern = write_sites(self.folder, ["x", "y"], [[[1, 1e200]], [[2, -1e200]]])
        self.ends_the_job("column 'y' are too large to square", 2, "statistics", pattern)
        self.ends_the_job("site-2.csv: No such file", 3, "statistics", pattern)
        (self.folder / "site-1.csv").write_text("y,x\n1,2\n")
        self.ends_the_job("column 1 is 'y' at rank 1", 2, "statistics", pattern)


def lloyd(points, k):
    """Serial k-means on integers and fractions. Returns the centres and each point's index."""

    def distance(point, centre):
        return sum((a - b) ** 2 for a, b in zip(point, centre, strict=True))

    centres = [points[0]]
    while len(centres) < k:
        centres.append(max(points, key=lambda point: min(distance(point, c) for c in centres)))
    labels = None
    while True:
        previous = labels
        labels = [min(range(k), key=lambda c: distance(point, centres[c])) for point in points]
        if labels == previous:
            return centres, labels
        for c in set(labels):
            members = [point for point, label in zip(points, labels, strict=True) if label == c]
            centres[c] = [Fraction(sum(x), len(members)) for x in zip(*members, strict=True)]


class Kmeans(TemplateTest):
    def compare(self, ranks, k, header, rows):
        pattern = write_sites(self.folder, header, [rows])
        top, bottom = map(fields, self.output(ranks, "kmeans", pattern, k).split("\n\n"))
        points = [row for row in rows if None not in row]
        centres, labels = lloyd(points, k)
        self.assertEqual([top[0], bottom[0]], [["centre", *header], ["cluster", *header]])
        for line, centre in zip(top[1:], centres, strict=True):
            for printed, exact in zip(line[1:], centre, strict=True):
                self.assertAlmostEqual(float(printed), exact, delta=1e-14 * (100 + abs(exact)))
        expected = [[label + 1, *point] for label, point in zip(labels, points, strict=True)]
        self.assertEqual([list(map(int, line)) for line in bottom[1:]], expected)

    def test_overlapping_blobs_far_from_the_origin(self):
        draw = random.Random(2)
        blobs = [draw.choice([(0, 0), (3000, 500), (1000, 2500)]) for _ in range(100)]
        rows = [[10**9 + int(draw.gauss(x, 900)), int(draw.gauss(y, 900))] for x, y in blobs]
        self.compare(3, 4, ["x", "y"], [[None, 1], *rows])

    def test_more_ranks_than_rows(self):
        self.compare(4, 2, ["x"], [[1], [10], [2]])

    def test_bad_input_ends_the_job(self):
        pattern = write_sites(self.folder, ["x"], [[[1], [1], [2]]])
        self.ends_the_job("K is 3, but only 2 complete rows are distinct", 2, "kmeans", pattern, 3)
        self.ends_the_job("none.csv: No such file", 2, "kmeans", self.folder / "none.csv", 3)


class Hybrid(FederationTest):
    """Site a has three ranks and site b has two."""

    def setUp(self):
        super().setUp()
        draw = random.Random(3)
        self.parts = {
            site: [
                [[draw.gauss(9, 1), draw.choice([None, 1, 4])] for _ in range(rows)]
                for rows in sizes
            ]
            for site, sizes in {"a": [20, 0, 7], "b": [3, 11]}.items()
        }
        if FEDERATED:
            self.found()
            self.serve()
            self.configs = {site: f"config={site}/tutti.conf" for site in "ab"}
        else:
            self.configs = self.leaders_on_sockets()
        for site, parts in self.parts.items():
            write_sites(self.folder / site, ["x", "y"], parts)

    def leaders_on_sockets(self):
        words = ["backend=socket", "listen=127.0.0.1:0", "log=off"]
        self.server = self.start(TUTTI, "serve", *words, stdout=subprocess.PIPE)
        keys = f"tracker=external address={self.server.stdout.readline().split()[2]} world_size=2"
        return {site: f"{keys} bind=127.0.0.1 rank={rank}" for rank, site in enumerate("ab")}

    def cluster(self, site):
        size = len(self.parts[site])
        keys = f"address=127.0.0.1:{self.free_port()} bind=127.0.0.1 world_size={size} log=off"
        command = [EXAMPLES / "hybrid", f"{site}/site-{{rank}}.csv", self.configs[site]]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return [
            self.start(*command, env={"TUTTI_CONFIG": f"{keys} rank={rank}"}, **pipes)
            for rank in range(size)
        ]

    def printed(self):
        ranks = self.cluster("a") + self.cluster("b")
        outputs = [rank.communicate(timeout=60) for rank in ranks]
        self.assertEqual([rank.returncode for rank in ranks], [0] * 5, outputs)
        return [output for output, _ in outputs]

    def all_report(self, words, ranks):
        """Every clock that could end a wait by itself is longer than this one."""
        for rank in ranks:
            output, errors = rank.communicate(timeout=20)
            self.assertEqual((rank.returncode, output), (1, ""), errors)
            self.assertRegex(errors, f"hybrid: .*{words}")

    def stall(self):
        """Starts both sites. Returns once all have joined, and b's rank 1 hangs in its file."""
        path = self.folder / "b/site-1.csv"
        path.unlink()
        os.mkfifo(path)
        a, b = self.cluster("a"), self.cluster("b")

        def open_pipe():
            try:
                return os.fdopen(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "w")
            except OSError:
                return None

        return a, b, self.enterContext(self.eventually(open_pipe, "rank 1 does not read"))

    def test_the_leaders_print_the_means_of_all_rows(self):
        outputs = self.printed()
        self.assertEqual(outputs, [outputs[0], "", "", outputs[0], ""])
        rows = [row for parts in self.parts.values() for part in parts for row in part]
        table = fields(outputs[0])[1:]
        for (_, count, mean), column in zip(table, zip(*rows, strict=True), strict=True):
            values = [value for value in column if value is not None]
            self.assertEqual(int(count), len(values))
            self.assertAlmostEqual(float(mean), statistics.mean(values), delta=1e-13)
        self.configs = self.leaders_on_sockets()
        self.assertEqual(self.printed(), outputs)

    def test_a_bad_file_at_one_worker_ends_both_sites(self):
        (self.folder / "a/site-2.csv").unlink()
        self.all_report("a/site-2.csv: No such file", self.cluster("a") + self.cluster("b"))

    def test_sites_must_have_the_same_columns(self):
        write_sites(self.folder / "b", ["x", "z"], self.parts["b"])
        self.all_report("column 2 is 'z' at rank 1", self.cluster("a") + self.cluster("b"))

    def test_a_leader_with_a_bad_config_ends_its_cluster(self):
        self.configs["a"] += " colour=red"
        self.all_report("colour", self.cluster("a"))

    def test_a_killed_worker_ends_the_wait_for_another_site(self):
        a, b, _ = self.stall()
        a[2].kill()
        self.all_report(r"rank 2 \(.*\) was lost", [*a[:2], b[0]])

    def test_a_stopped_server_ends_the_wait_for_a_worker(self):
        a, b, pipe = self.stall()
        self.server.terminate()
        self.all_report("was stopped", [*a, b[0]])
        pipe.write("x,y\n")
        pipe.close()
        self.all_report("the federation failed: .*was stopped", [b[1]])


if __name__ == "__main__":
    unittest.main()
