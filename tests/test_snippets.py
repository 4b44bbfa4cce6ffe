"""Every fenced block of the README and the docs is run, or is listed here with the reason why not.

These need no entry: C programs and fragments (see `as_program`), `conf` and `json` configs, and
shell blocks that only call `tutti run`."""

import ast
import json
import os
import re
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

from support.federation import FederationTest
from support.manual import all_blocks, as_program, blocks_in
from support.programs import BACKENDS, BUILD, FEDERATED, ROOT, TUTTI, run
from support.tables import write_sites

try:
    import yaml
except ImportError:
    yaml = None

JAR = BUILD / "src/jvm/tutti.jar"
GUIDE = "test_operation.py", "test_the_guide_takes_two_sites_to_a_trained_model"
JAVA = "test_packaging.py", "test_the_java_program_runs_on_the_installed_jar"
needs_federation = unittest.skipUnless(FEDERATED, "this build lacks the federated backend")

# A block is named by its page, and by words that no other block on that page has.
RUN_ELSEWHERE = {
    ("docs/federation.md", "pki init"): GUIDE,
    ("docs/federation.md", "pki request dir=zurich"): GUIDE,
    ("docs/federation.md", "pki sign request=zurich"): GUIDE,
    ("docs/federation.md", "zurich/patients.csv"): GUIDE,
    ("docs/jvm.md", "class Sum"): JAVA,
    ("docs/jvm.md", "Sum.java"): JAVA,
    ("docs/jvm.md", "spark-submit"): ("jvm/tutti/spark/ExampleTest.java", "/bin/spark-submit"),
}
SYNTAX_ONLY = {
    (
        "README.md",
        "examples/demo.sh",
    ): "it builds and starts these tests; .ci/run runs both scripts",
    ("docs/architecture.md", "test_tutti huge"): "it takes an hour, and 14 GiB",
    ("docs/gpu.md", "<<<"): "it needs a GPU",
    ("docs/jvm.md", "mvn install"): "it installs for the whole machine, and Maven needs a network",
    ("docs/launchers.md", "#SBATCH"): "it needs Slurm",
    ("docs/launchers.md", "torchrun"): "it needs PyTorch and two hosts",
    ("docs/launchers.md", "kind: Job"): "it needs Kubernetes",
    ("docs/xgboost.md", "run_federated_server"): "it is the server that tutti replaces",
}
CLAIMED = []

BLOCKS = all_blocks()


def named(page, words):
    found = [block for block in BLOCKS if block.page == page and words in block.text]
    if len(found) != 1:
        raise LookupError(f"{len(found)} blocks of {page} have '{words}'")
    return found[0]


def runs(page, words):
    """Hands a test the text of a block, which then counts as run."""
    CLAIMED.append((page, words))
    return lambda test: lambda self, *texts: test(self, named(page, words).text, *texts)


def unlisted(*languages):
    listed = {named(*name) for name in [*RUN_ELSEWHERE, *SYNTAX_ONLY, *CLAIMED]}
    return [b for b in BLOCKS if b not in listed and (not languages or b.language in languages)]


def only_launches(block):
    commands = [line for line in block.text.replace("\\\n", " ").splitlines() if line]
    return block.language == "sh" and all(re.match("#|(build/)?tutti run ", c) for c in commands)


CUDA = """
#include <tutti.h>
int cudaMalloc(float **pointer, size_t nbytes);
int cudaStreamSynchronize(void *stream);
void launch(int blocks, int threads, size_t shared, void *stream);
void compute(float *gradient);
void snippet(tutti_comm *comm, float *gradient, size_t count, int blocks, int threads, void *stream)
"""
CREATE = """
#include <stdio.h>
#include <tutti.h>
int main(void)
{
    tutti_comm *comm;
    if (tutti_create(NULL, &comm) != TUTTI_OK)
        return fprintf(stderr, "%s\\n", tutti_last_error()) > 0;
    tutti_finalize(comm);
    return 0;
}
"""
JAVA_CLASS = """
import java.util.*;
import tutti.*;
import tutti.Communicator.OpType;
%s
public class Snippet {
    static double[] sum(Iterator<Double> rows) { return new double[] {rows.next()}; }
    static void startWorkers(Map<String, Object> settings) {
        for (int worker = 0; worker < 4; worker++) {
            new Thread(() -> {
                try (Communicator comm = Communicator.init(settings)) {
                    System.out.println(comm.allReduce(new int[] {1}, OpType.SUM)[0]);
                }
            }).start();
        }
    }
    public static void %s { %s }
}
"""


class SnippetTest(FederationTest):
    """The folder looks like a checkout after the build, with data for four sites."""

    def setUp(self):
        super().setUp()
        (self.folder / "build").symlink_to(BUILD)
        (self.folder / "examples").symlink_to(ROOT / "examples")
        (self.folder / "app").symlink_to(BUILD / "examples/hello")
        sites = [[[x, int((x * 7 + rank) % 10 < x)] for x in range(10)] for rank in range(4)]
        write_sites(self.folder / "data", ["x", "y"], sites)
        self.env = {"PATH": f"{BUILD}:{BUILD}/examples:{os.environ['PATH']}"}

    def shell(self, script):
        """Runs the script. What it leaves in the background ends with the test."""
        with (self.folder / "output").open("w+") as output:
            options = {"stdout": output, "stderr": output, "start_new_session": True}
            command = ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || :' EXIT\n{script}"]
            shell = self.start(*command, env=self.env, **options)
            try:
                status = shell.wait(120)
            except subprocess.TimeoutExpired:
                os.killpg(shell.pid, signal.SIGKILL)
                raise
        text = (self.folder / "output").read_text()
        self.assertEqual(status, 0, text)
        return text

    def here(self, text, swaps):
        """The text with this machine's names and sizes in place of the reader's."""
        for theirs, ours in swaps.items():
            self.assertIn(theirs, text)
            text = text.replace(theirs, str(ours))
        return text

    def assert_sums(self, output, ranks, times=1):
        lines = [f"rank {rank}: {ranks * (ranks + 1) // 2}" for rank in range(ranks)]
        self.assertCountEqual(re.findall(r"(?m)^rank \d+: \d+$", output), lines * times)

    def compile(self, source):
        (self.folder / "snippet.c").write_text(source)
        libraries = ["-lgrpc", "-lgpr", "-lprotobuf-c", "-lssl", "-lcrypto"] if FEDERATED else []
        strict = ["-std=c11", "-D_POSIX_C_SOURCE=200809L", "-Wall", "-Wno-unused", "-Werror"]
        inputs = [f"-I{ROOT}/include", "snippet.c", BUILD / "libtutti.a", *libraries]
        self.succeeds(
            "cc", *strict, *inputs, "-pthread", "-ldl", "-lm", "-osnippet", cwd=self.folder
        )
        return self.folder / "snippet"


class Accounts(SnippetTest):
    def test_every_block_is_accounted_for(self):
        automatic = unlisted("c", "conf", "json") + list(filter(only_launches, unlisted()))
        self.assertEqual([str(block) for block in unlisted() if block not in automatic], [])
        for file, words in RUN_ELSEWHERE.values():
            self.assertTrue(words in (ROOT / "tests" / file).read_text(), f"{file} lacks {words}")

    def test_hello_is_the_readme_program(self):
        hello = (ROOT / "examples/hello.c").read_text()
        self.assertIn(hello, [block.text for block in BLOCKS if block.page == "README.md"])

    def test_blocks_that_cannot_run_here_are_well_formed(self):
        for block in (named(*name) for name in SYNTAX_ONLY):
            with self.subTest(str(block)):
                getattr(self, f"parse_{block.language}")(block.text)

    def parse_sh(self, text):
        self.assertEqual(self.succeeds("bash", "-n", input=text).stderr, "")
        for script in re.findall(r"\b(?:tests|examples|bench)/[\w/]+\.sh", text):
            self.assertTrue(os.access(ROOT / script, os.X_OK), script)

    def parse_python(self, text):
        self.assertTrue(ast.parse(text).body)

    def parse_c(self, text):
        """CUDA's launch becomes a call, so that a C compiler can check the rest."""
        source = CUDA + "{" + re.sub(r"(\w+)<<<(.*)>>>", r"launch(\2), \1", text) + "}"
        flags = ["-Wall", "-Werror", "-fsyntax-only", f"-I{ROOT}/include"]
        self.succeeds("cc", *flags, "-xc", "-", input=source)

    def parse_yaml(self, text):
        if not yaml:
            self.skipTest("PyYAML is absent")
        for document in yaml.safe_load_all(text):
            self.assertLessEqual({"apiVersion", "kind", "metadata"}, set(document))


class Automatic(SnippetTest):
    def test_c_runs_on_both_backends(self):
        for block in unlisted("c"):
            with self.subTest(str(block)):
                program = self.compile(as_program(block.text))
                command = [[TUTTI, "run", "-n", 4, backend, "--", program] for backend in BACKENDS]
                outputs = [self.succeeds(*words).stdout.splitlines() for words in command]
                self.assertCountEqual(outputs[0], outputs[-1])

    def test_a_fragment_is_run_and_a_failed_call_in_it_is_noticed(self):
        page = """1. Count the ranks:
            ```c
            static int one(void)
            {
                return 1;
            }
            int count = one();
            tutti_allreduce(comm, &count, &count, 1, TUTTI_I32, TUTTI_SUM);
            printf("%d\\n", count);
            if (count == 1)
                tutti_broadcast(comm, &count, 1, TUTTI_I32, 5);
            ```"""
        (block,) = blocks_in("page", page)
        program = self.compile(as_program(block.text))
        self.assertEqual(self.succeeds(TUTTI, "run", "-n", 2, "--", program).stdout, "2\n2\n")
        self.fails(1, "the snippet failed: broadcast", program)

    def test_launches_succeed(self):
        for block in filter(only_launches, unlisted()):
            with self.subTest(str(block)):
                if "backend=federated" in block.text and not FEDERATED:
                    self.skipTest("this build lacks the federated backend")
                self.assertNotEqual(self.shell(block.text), "")

    @needs_federation
    def test_the_library_accepts_the_configs(self):
        self.found("a")
        (self.folder / "a/site.conf").symlink_to("tutti.conf")
        program = self.compile(CREATE)
        pod = re.search('TUTTI_CONFIG, value: "(.*)"', named("docs/launchers.md", "kind: Job").text)
        for config in [block.text for block in unlisted("conf", "json")] + [pod[1]]:
            with self.subTest(config):
                env = {"TUTTI_CONFIG": config, "JOB_COMPLETION_INDEX": "1"}
                self.succeeds(program, env=env, cwd=self.folder / "a")
        self.fails(1, "adress", program, env={"TUTTI_CONFIG": "adress=localhost:1"})


class Readme(SnippetTest):
    def regression(self):
        program = ["logistic_regression", "data/site-{rank}.csv"]
        done = self.succeeds(TUTTI, "run", "-n", 4, "--", *program, cwd=self.folder, env=self.env)
        self.assertIn("intercept\t", done.stdout)
        return done.stdout

    @needs_federation
    @runs("README.md", "backend=federated -- build/examples/logistic_regression")
    def test_both_backends_print_the_same_coefficients(self, script):
        self.assertEqual(self.shell(script).count(self.regression()), 2)

    @needs_federation
    @runs("README.md", "openssl req")
    def test_the_federation_by_hand(self, script):
        self.assertIn(self.regression(), self.shell(self.here(script, {"7700": self.free_port()})))

    @runs("README.md", "meson install")
    @runs("docs/examples.md", "examples/common.c")
    def test_programs_link_against_the_installed_library(self, template, script):
        """The build is there already, and it is installed under this folder."""
        (self.folder / "app").unlink()
        shutil.copy(ROOT / "examples/hello.c", self.folder / "app.c")
        prefix = Path("root", build_option("prefix").lstrip("/"))
        self.env["DESTDIR"] = str(self.folder / "root")
        functions = f"""
            PATH=$PWD/{prefix}/bin:$PATH
            pkg-config() {{
                PKG_CONFIG_PATH={prefix}/{build_option("libdir")}/pkgconfig \\
                    command pkg-config --define-variable=prefix={prefix} "$@"
            }}
        """
        script = self.here(script, {"meson setup build && sudo ": "", "-C": "--no-rebuild -C"})
        output = self.shell(f"{functions}\n{script}\n{template}\n./statistics data/site-0.csv")
        self.assert_sums(output, 3)
        self.assertIn("x\t10\t0\t4.5\t", output)


def build_option(name):
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    return next(option["value"] for option in options if option["name"] == name)


class Pages(SnippetTest):
    @runs("docs/launchers.md", "mpirun")
    def test_mpirun(self, script):
        if not (shutil.which("mpirun.openmpi") and shutil.which("mpirun.mpich")):
            self.skipTest("Open MPI or MPICH is absent")
        swaps = {
            "node1:7000": f"127.0.0.1:{self.free_port()}",
            "mpirun --host node1:8,node2:8": "mpirun.openmpi --host localhost:3",
            "mpirun -hosts node1,node2 -ppn 8": "mpirun.mpich -hosts localhost -ppn 3",
            "-n 16": "-n 3",
        }
        self.env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        self.assert_sums(self.shell(self.here(script, swaps)), 3, times=2)

    @runs("docs/launchers.md", "tracker=external")
    def test_an_external_tracker(self, script):
        address = f"127.0.0.1:{self.free_port()}"
        serve, rank = self.here(script, {"*:7000": address, "head:7000": address}).splitlines()
        self.listen(serve)
        ranks = f"for _ in {{1..16}}; do {{ {rank}\n}} & done; wait"
        self.assert_sums(self.shell(ranks), 16)

    def listen(self, command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        server = self.start("bash", "-c", f"exec {command}", env=self.env, **pipes)
        self.assertIn("listening on", server.stdout.readline())
        return server

    @needs_federation
    @runs("docs/xgboost.md", "protocol=xgboost")
    def test_the_server_for_xgboost_starts_and_stops(self, script):
        self.certify("client", "/CN=client", None)
        self.certify("server", "/CN=localhost", "client", "subjectAltName=DNS:localhost")
        server = self.listen(self.here(script, {"*:9091": "127.0.0.1:0"}))
        server.terminate()
        self.assertEqual(server.wait(20), 0)

    @needs_federation
    @runs("docs/security.md", "-fingerprint")
    def test_the_fingerprint_is_the_one_that_the_aggregator_sees(self, script):
        self.found("zurich")
        self.serve()
        self.finishes(self.job("zurich"))
        digits = self.shell(script).strip().split("=")[1].replace(":", "").lower()
        self.assertEqual(digits, self.audit("joined")[0]["sha256"])

    @needs_federation
    @runs("docs/examples.md", "examples/hybrid")
    def test_two_clusters_meet(self, script):
        self.found("zurich,budapest")
        self.serve()
        for index, site in enumerate(["zurich", "zurich", "budapest", "budapest"]):
            (self.folder / f"{site}/part-{index % 2}.csv").write_text(f"x\n{index}\n")
        self.assertEqual(self.shell(script).count("x\t4\t1.5\n"), 2)

    @unittest.skipUnless(JAR.exists(), "this build lacks the JVM binding")
    @runs("docs/jvm.md", "Tracker.start")
    def test_the_java_tracker_serves_four_workers(self, fragment):
        source = self.folder / "Snippet.java"
        source.write_text(JAVA_CLASS % ("", "main(String[] words)", fragment))
        done = self.succeeds("java", "-XX:TieredStopAtLevel=1", "-cp", JAR, source)
        self.assertEqual(done.stdout, "4\n" * 4)

    @unittest.skipUnless(JAR.exists(), "this build lacks the JVM binding")
    @runs("docs/jvm.md", "TuttiSpark.run")
    def test_the_spark_call_compiles(self, fragment):
        """Spark is slow to start, and the tests in jvm/ run such calls."""
        spark = run(ROOT / "src/jvm/find-spark.sh", build_option("spark"))
        if spark.returncode != 0:
            self.skipTest("this build lacks Spark")
        source = self.folder / "Snippet.java"
        method = "total(org.apache.spark.api.java.JavaRDD<Double> rdd)"
        source.write_text(JAVA_CLASS % ("import tutti.spark.*;", method, fragment))
        classes = f"{JAR}:{spark.stdout.splitlines()[1]}"
        self.succeeds("javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classes, source)


if __name__ == "__main__":
    unittest.main()
