"""Programs that link the installed library."""

import unittest

from embedding.page import APP, STRICT, PageTest, snippet
from support.programs import BACKENDS, TUTTI

HOST = """
#include <dlfcn.h>

int main(void)
{
    int (*train)(void);
    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    *(void **)&train = plugin ? dlsym(plugin, "train") : 0;
    return !train || train() || dlclose(plugin);
}
"""
ASK = """
find_package(tutti {request} QUIET)
message(STATUS "{request}: ${{tutti_FOUND}}")
unset(tutti_DIR CACHE)
"""


class Installed(PageTest):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.install()
        cls.add_flags("c++", "-std=c++11", *STRICT)

    def test_pkg_config(self):
        self.write("app.c", APP)
        self.follow("pkg-config")
        self.check_app("app", BACKENDS)

    def test_cpp(self):
        self.write("app.cpp", APP)
        self.follow("C++")
        self.check_app("app", BACKENDS)

    def test_cmake_finds_it_where_it_was_moved_and_heeds_versions(self):
        version = self.succeeds(TUTTI, "--version").stdout.split()[1]
        major, minor, _ = map(int, version.split("."))
        found = [f"{major}", version, f"{version} EXACT", f"0...{version}", f"0...<{major + 1}"]
        missed = [f"{major}.{minor + 1}", f"{major + 1}", f"0...<{version}", "0.0.1 EXACT"]
        asking = "".join(ASK.format(request=request) for request in found + missed)
        self.write("app.c", APP)
        self.write("CMakeLists.txt", snippet("CMake", "cmake") + asking)
        lines = self.shell(snippet("CMake", "sh")).stdout.splitlines()
        self.check_app("build/app", BACKENDS)
        for request in found + missed:
            self.assertIn(f"-- {request}: {int(request in found)}", lines)

    def test_a_plug_in_holds_it_and_keeps_it_to_itself(self):
        self.write("plugin.c", APP.replace("int main(", "int train("))
        self.write("host.c", HOST)
        self.follow("A plug-in")
        self.shell("cc host.c -ldl -o host")
        self.check_app("host", BACKENDS)
        self.assertEqual(self.shell("nm -Dj --defined-only plugin.so").stdout.split(), ["train"])


if __name__ == "__main__":
    unittest.main()
