"""The independent OPC UA server in tests/peer, as a process."""

import json
import os
import subprocess
from base64 import b64decode

import pytest
from cryptography import x509

from support.machine import ROOT, free_port, require_program

FOLDER = ROOT / "tests" / "peer"
NAMESPACE = "urn:plantgate:peer"
USER, PASSWORD = "apc", "côté pompe 7"


class Peer:
    """`with Peer(folder, user=USER, pumps=100, vary=True) as peer`. The options are the flags of server.js."""

    def __init__(self, folder, *, port=None, **options):
        self.port = port or free_port()
        self.endpoint = f"opc.tcp://127.0.0.1:{self.port}"
        self._log = folder / "peer.log"
        self._command = [require_program("node"), FOLDER / "server.js", f"--pki={folder}/pki", f"--port={self.port}"]
        for name, value in options.items():
            if value is not False:
                self._command.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))
        if not (FOLDER / "node_modules").is_dir():
            pytest.skip("needs node-opcua: run `npm ci --prefix tests/peer`")

    def __enter__(self):
        self._log.parent.mkdir(parents=True, exist_ok=True)
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"PEER_PASSWORD": PASSWORD},
                encoding="utf-8",
            )
        try:
            self.certificate = x509.load_der_x509_certificate(b64decode(self._answer()["certificate"]))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def ask(self, **command):
        """Give a command that server.js lists, or none, and get its counts and the first pump's state."""
        print(json.dumps(command, default=str), file=self.process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        line = self.process.stdout.readline()
        assert line, f"the peer ended:\n{self._log.read_text()}"
        return json.loads(line)
