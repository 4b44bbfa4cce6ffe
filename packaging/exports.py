"""usage: exports.py HEADER

Prints the linker's version script for a library that exports the header's functions alone."""

import sys
from pathlib import Path

from declarations import functions_in

if __name__ == "__main__":
    functions = functions_in(Path(sys.argv[1]).read_text(encoding="utf-8"))
    print("{", "global:", *(f"    {name};" for name in functions), "local: *;", "};", sep="\n")
