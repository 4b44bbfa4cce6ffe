"""What a user gets: the installed library, its symbols, and the commands that the docs show."""

import re
import socket
import unittest

from support.programs import BACKENDS, BUILD, FEDERATED, ROOT, TUTTI, ProgramTest

LAYERS = [
    ["base"],
    ["reduce"],
    ["job"],
    ["socket", "federated"],
    ["api"],
    ["cli"],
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
            if "cli" not in path.parts[-2:]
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
        keys = re.findall(r'KEY\(\w+, "(\w+)"', (ROOT / "src/base/config_keys.c").read_text())
        reference = (ROOT / "docs/config.md").read_text()
        self.assertGreater(len(keys), 30)
        self.assertEqual([key for key in keys if f"`{key}`" not in reference], [])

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
