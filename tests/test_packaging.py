"""What a user gets: the installed library, its symbols, and the commands that the docs show."""

import re
import socket
import unittest
from xml.etree import ElementTree

from support.programs import BACKENDS, BUILD, FEDERATED, ROOT, TUTTI, ProgramTest

LAYERS = [
    ["base"],
    ["reduce"],
    ["job"],
    ["socket", "federated", "device"],
    ["api"],
    ["cli", "jvm"],
]


def library_sources(suffix="[ch]"):
    return [path for top in ["src", "federated"] for path in (ROOT / top).rglob(f"*.{suffix}")]


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


class Packaging(ProgramTest):
    def test_the_readme_program_links_against_the_installed_library(self):
        self.succeeds("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", self.folder)
        config = next(self.folder.rglob("tutti.pc"))
        # Moves the prefix, to a relative path because the folder's name has a space.
        prefix = next(self.folder.rglob("include")).parent.relative_to(self.folder)
        flags = f"$(pkg-config --define-variable=prefix={prefix} --cflags --libs tutti)"
        (self.folder / "app.c").write_text(blocks_of("README.md", "c")[0])
        script = f"cc -std=c11 -Wall -Wextra -Werror app.c {flags} -o app"
        search = {"PKG_CONFIG_PATH": str(config.parent)}
        self.succeeds("sh", "-c", script, cwd=self.folder, env=search)
        for backend in BACKENDS:
            done = self.succeeds(TUTTI, "run", "-n", 3, backend, "--", self.folder / "app")
            self.assertEqual(sorted(done.stdout.splitlines()), [f"rank {r}: 6" for r in range(3)])

    def test_every_global_symbol_has_the_prefix(self):
        listing = self.succeeds(
            "nm", "--defined-only", "--extern-only", BUILD / "libtutti.a"
        ).stdout
        names = re.findall(r"(?m)^\w+ \w (\S+)$", listing)
        self.assertIn("tutti_init", names)
        self.assertEqual([name for name in names if not name.startswith("tutti_")], [])

    def test_the_library_compiles_as_one_file(self):
        paths = [
            path
            for path in library_sources("c")
            if path.parent.name not in LAYERS[-1]
            and (FEDERATED or ROOT / "federated" not in path.parents)
        ]
        (self.folder / "all.c").write_text("".join(f'#include "{path}"\n' for path in paths))
        folders = [ROOT, ROOT / "src", ROOT / "include", BUILD / "federated"]
        flags = [f"-I{folder}" for folder in folders] + ["-DTUTTI_WITH_FEDERATED"] * FEDERATED
        strict = ["-std=c11", "-D_GNU_SOURCE", "-fsyntax-only", "-Werror"]
        self.succeeds("cc", *strict, *flags, self.folder / "all.c")

    def test_includes_point_one_way(self):
        level = {name: index for index, names in enumerate(LAYERS) for name in names}
        for path in library_sources():
            own = path.relative_to(ROOT).as_posix().removeprefix("src/").split("/")[0]
            for other in re.findall(r'#include "(\w+)/', path.read_text()):
                self.assertTrue(other == own or level[other] < level[own], f"{path}: {other}")

    def test_the_config_reference_has_every_key(self):
        table = (ROOT / "src/base/config_keys.c").read_text()
        keys = re.findall(r'(?:KEY\(\w+, |\{)"(\w+)", [A-Z]', table)
        self.assertGreater(len(keys), 60)
        for key in keys:
            xgboost = re.match("(dmlc|federated|rabit|xgboost|n)_", key)
            page = "docs/jvm.md" if xgboost else "docs/config.md"
            self.assertTrue(f"`{key}`" in (ROOT / page).read_text(), f"{page} lacks {key}")

    @unittest.skipUnless((BUILD / "src/jvm/tutti.jar").exists(), "this build lacks the JVM binding")
    def test_the_java_program_runs_on_the_installed_jar(self):
        self.succeeds("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", self.folder)
        jar = next(self.folder.rglob("share/java/tutti.jar"))
        version = ElementTree.parse(jar.with_suffix(".pom")).findtext("{*}version")
        self.assertIn(f" {version}", self.succeeds(TUTTI, "--version").stdout)
        exports = self.succeeds("nm", "-Dj", "--defined-only", next(self.folder.rglob("*_jni.so")))
        self.assertEqual({name[:18] for name in exports.stdout.split()}, {"Java_tutti_Native_"})
        (self.folder / "Sum.java").write_text(blocks_of("docs/jvm.md", "java")[0])
        program = ["java", "-cp", jar, self.folder / "Sum.java"]
        done = self.succeeds(TUTTI, "run", "-n", 2, "--", *program)
        self.assertEqual(sorted(done.stdout.splitlines()), ["rank 0: 3.0", "rank 1: 3.0"])

    @unittest.skipUnless(FEDERATED, "this build lacks the federated backend")
    def test_the_readme_federation_runs_as_written(self):
        script = next(block for block in blocks_of("README.md", "sh") if "openssl" in block)
        (self.folder / "build").symlink_to(BUILD)
        (self.folder / "data").mkdir()
        for rank in range(4):
            rows = [f"{x},{int((x * 7 + rank) % 10 < x)}\n" for x in range(10)]
            (self.folder / f"data/site-{rank}.csv").write_text("x,y\n" + "".join(rows))
        with socket.socket() as holder:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            script = script.replace("7700", str(holder.getsockname()[1]))
            by_hand = self.succeeds("bash", "-ec", script, cwd=self.folder)
        program = ["build/examples/logistic_regression", "data/site-{rank}.csv"]
        local = self.succeeds(TUTTI, "run", "-n", 4, "--", *program, cwd=self.folder)
        self.assertIn("intercept\t", local.stdout)
        self.assertIn(local.stdout, by_hand.stdout)


if __name__ == "__main__":
    unittest.main()
