"""Servers on loopback: a scripted web server, MongoDB and Slurm."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pymongo
import pytest


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not on PATH")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


@contextmanager
def running(command, **options):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


class Web(ThreadingHTTPServer):
    """Answers with ``answer(path, query)``, unless ``faults`` has one for that request's number."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer, self.faults, self.requests = None, {}, []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        web, address = self.server, urlsplit(self.path)
        fault = web.faults.get(len(web.requests), web.faults.get("always"))
        web.requests.append((self.path, dict(self.headers)))
        body = web.answer(unquote(address.path), dict(parse_qsl(address.query)))
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        if fault == "page" or isinstance(fault, int):
            body = f"<html>Try later. {self.headers.get('x-api-key', '')}</html>".encode()
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(body) // (2 if fault == "half" else 1)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault in ("cut", "half") else body)

    def log_message(self, *_):
        pass


class Mongo:
    def __init__(self, folder, *options):
        require("mongod")
        self.port, self._stack = free_port(), ExitStack()
        self._command = [
            "mongod",
            "--bind_ip",
            "127.0.0.1",
            "--port",
            self.port,
            "--dbpath",
            folder,
            "--nounixsocket",
            *options,
        ]

    def start(self):
        self._stack.enter_context(running(self._command))
        with pymongo.MongoClient("127.0.0.1", self.port, serverSelectionTimeoutMS=60_000) as client:
            client.admin.command("ping")

    def close(self):
        self._stack.close()


@contextmanager
def slurm(folder):
    """Run one node in the partitions cpu and gpu, and yield the environment that leads to it."""
    require("munged", "slurmctld", "slurmd", "sbatch")
    host = socket.gethostname().split(".")[0]
    user = getpass.getuser()
    key = folder / "key"
    munge = folder / "munge"
    key.write_bytes(os.urandom(128))
    key.chmod(0o600)
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        **dict.fromkeys(("SlurmUser", "SlurmdUser"), user),
        "AuthInfo": f"socket={munge}",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "SelectType": "select/cons_tres",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",
        "JobCompType": "jobcomp/filetxt",
        **{
            name: folder / name
            for name in (
                "StateSaveLocation",
                "SlurmdSpoolDir",
                "SlurmctldPidFile",
                "SlurmdPidFile",
                "JobCompLoc",
                "SlurmctldLogFile",
                "SlurmdLogFile",
            )
        },
    }
    nodes = [
        f"NodeName={host} NodeAddr=127.0.0.1 CPUs=2",
        *(f"PartitionName={name} Nodes={host} State=UP" for name in ("cpu", "gpu")),
    ]
    (folder / "slurm.conf").write_text(
        "\n".join([*(f"{name}={value}" for name, value in settings.items()), *nodes, ""])
    )
    environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    files = [f"--{name}-file={folder / name}" for name in ("key", "pid", "seed", "log")]
    quiet = {"env": environment, "stderr": subprocess.DEVNULL}
    with running(["munged", "--foreground", "--force", f"--socket={munge}", *files], **quiet):
        wait_until(munge.exists)
        with running(["slurmctld", "-D"], **quiet), running(["slurmd", "-D", "-N", host], **quiet):
            wait_until(
                lambda: (
                    b"idle"
                    in subprocess.run(["sinfo"], env=environment, capture_output=True, check=False).stdout
                )
            )
            try:
                yield environment
            finally:
                subprocess.run(["scancel", "--user", user], env=environment, check=False)
