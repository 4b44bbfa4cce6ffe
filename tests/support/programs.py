"""Runs the built programs as a user would."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TUTTI_BUILD", ROOT / "build")).resolve()
TUTTI = BUILD / "tutti"
REGRESSION = BUILD / "examples/logistic_regression"
HEART = ROOT.parent / "shared/data/heart"


def run(*command, env=None, **options):
    return subprocess.run(
        list(map(str, command)),
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
        **options,
    )


FEDERATED = "federated" in run(TUTTI, "--version").stdout
BACKENDS = ["backend=socket", *(["backend=federated"] if FEDERATED else [])]


class ProgramTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="tutti test ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def succeeds(self, *command, **options):
        done = run(*command, **options)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done

    def fails(self, status, words, *command, **options):
        done = run(*command, **options)
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertIn(words, done.stderr)
        return done
