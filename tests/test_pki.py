"""`tutti pki`, with openssl as the judge of what it makes."""

import re
import unittest

from support.federation import FederationTest
from support.programs import TUTTI


class Pki(FederationTest):
    def setUp(self):
        super().setUp()
        self.found()

    def refuses(self, words, *command):
        self.fails(2, words, TUTTI, "pki", *command, cwd=self.folder)

    def test_each_certificate_has_exactly_one_role(self):
        for path, role, other in [("a", "client", "server"), ("pki/server", "server", "client")]:
            verify = ["openssl", "verify", "-x509_strict", "-CAfile", "pki/ca.pem", "-purpose"]
            self.succeeds(*verify, f"ssl{role}", f"{path}/cert.pem", cwd=self.folder)
            self.fails(2, "purpose", *verify, f"ssl{other}", f"{path}/cert.pem", cwd=self.folder)

    def test_the_signer_decides_whatever_the_request_asks(self):
        self.openssl(
            "req -new -newkey rsa:2048 -nodes -keyout greedy.key -out greedy.csr -subj /CN=b/O=x "
            "-addext basicConstraints=CA:TRUE -addext extendedKeyUsage=serverAuth "
            "-addext subjectAltName=DNS:localhost"
        )
        self.pki("sign", "request=greedy.csr", "name=c")
        text = self.openssl("x509 -in pki/parties/c/cert.pem -noout -text")
        self.assertIn("Subject: CN = c\n", text)
        self.assertIn("CA:FALSE", text)
        for asked in ["Server Authentication", "localhost", "CA:TRUE"]:
            self.assertNotIn(asked, text)

    def test_keys_are_private_stay_at_home_and_are_never_overwritten(self):
        def keys():
            files = [path for path in self.folder.rglob("*") if path.is_file()]
            return {path: path.read_text() for path in files if "PRIVATE" in path.read_text()}

        before = keys()
        names = {str(path.relative_to(self.folder)) for path in before}
        self.assertEqual(names, {"a/key.pem", "b/key.pem", "pki/ca.key", "pki/server/key.pem"})
        self.assertEqual({path.stat().st_mode & 0o777 for path in before}, {0o600})
        self.refuses("never overwritten", "init", "address=h:1", "parties=x")
        self.assertIn("Kept the key", self.pki("request", "dir=a"))
        self.assertEqual(keys(), before)

    def test_a_renewal_keeps_the_key_and_an_edited_config(self):
        old = (self.folder / "a/cert.pem").read_text()
        (self.folder / "pki/parties/a/tutti.conf").write_text("edited")
        fingerprint = self.pki("request", "dir=a").split()[-1]
        self.assertIn(fingerprint, self.pki("sign", "request=a/request.pem", "name=a"))
        self.assertNotEqual((self.folder / "pki/parties/a/cert.pem").read_text(), old)
        self.assertEqual((self.folder / "pki/parties/a/tutti.conf").read_text(), "edited")

    def test_an_aggregator_on_another_host_makes_its_own_key(self):
        self.pki("request", "dir=hub")
        sign = ["sign", "request=hub/request.pem", "role=server", "name=hub.test,localhost,::1"]
        self.refuses("holds another key", *sign)
        self.pki(*sign, "out=hub")
        self.join_files("pki/server/key.pem", "hub/key.pem")
        self.join_files("pki/server/cert.pem", "hub/cert.pem")
        self.serve()
        self.check("a")
        self.check("a", "server_name=hub.test")

    def test_revocations_add_up_and_openssl_honours_them(self):
        self.enrol("a")
        self.enrol("c")
        self.assertEqual(self.pki("revoke", "name=a").count("Revoked serial"), 2)
        serial = self.openssl("x509 -in b/cert.pem -noout -serial").strip()
        self.enrol("b")
        self.assertEqual(self.pki("revoke", serial).count("Revoked serial"), 2)
        self.assertIn("revoked already", self.pki("revoke", "name=a"))
        verify = ["openssl", "verify", "-crl_check", "-CRLfile", "pki/crl.pem", "-CAfile"]
        for name in "ab":
            self.fails(2, "revoked", *verify, "pki/ca.pem", f"{name}/cert.pem", cwd=self.folder)
        self.succeeds(*verify, "pki/ca.pem", "c/cert.pem", cwd=self.folder)
        self.refuses("was revoked", "sign", "request=a/request.pem", "name=a")

    def test_bad_input_is_refused_and_signs_nothing(self):
        self.pki("request", "dir=new")
        self.openssl("req -new -newkey rsa:1024 -nodes -keyout weak.key -out weak.csr -subj /CN=w")
        self.openssl("req -in new/request.pem -outform DER -out forged.der")
        forged = bytearray((self.folder / "forged.der").read_bytes().replace(b"tutti", b"tatti"))
        (self.folder / "forged.der").write_bytes(forged)
        self.openssl("req -in forged.der -inform DER -out forged.csr")
        new = ["sign", "request=new/request.pem"]
        for words, command in [
            ("is no name for a party", [*new, "name=../x"]),
            ("is no name for a party", [*new, "name=" + "x" * 65]),
            ("is no name for a host", [*new, "role=server", "name=h,URI:x/y"]),
            ("the one name", [*new, "name=x,y"]),
            ("the one name", new),
            ("party or server", [*new, "name=x", "role=ca"]),
            ("days takes", [*new, "name=x", "days=0"]),
            ("holds no CA", [*new, "name=x", "dir=nowhere"]),
            ("and not 'nmae'", [*new, "nmae=x"]),
            ("another name or role", ["sign", "request=a/request.pem", "name=b"]),
            ("never leave its site", ["sign", "request=a/key.pem", "name=x"]),
            ("no PEM certificate request", ["sign", "request=a/cert.pem", "name=x"]),
            ("2048 bits", ["sign", "request=weak.csr", "name=x"]),
            ("not signed by the key", ["sign", "request=forged.csr", "name=x"]),
            ("signed nothing with the name", ["revoke", "name=x"]),
            ("either", ["revoke"]),
            ("needs address", ["init", "dir=other"]),
            ("usage:", ["frobnicate"]),
        ]:
            with self.subTest(command):
                self.refuses(words, *command)
        self.assertEqual(len(list((self.folder / "pki/issued").iterdir())), 3)

    def test_no_certificate_outlives_its_authority(self):
        self.enrol("c", "days=30000")
        ends = [self.openssl(f"x509 -noout -enddate -in c/{name}.pem") for name in ("ca", "cert")]
        self.assertEqual(*[re.sub(r"\d\d:\d\d:\d\d", "", end) for end in ends])


if __name__ == "__main__":
    unittest.main()
