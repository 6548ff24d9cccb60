"""A standalone master and two workers on loopback, whose Python has gramtable's dependencies and not gramtable."""

import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import venv
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pyspark
import pytest

from gramtable_pipeline.spark.java import java_home
from tests.support.files import table_contents
from tests.support.jvm import QUICK_JVM
from tests.support.waiting import wait_for

pytestmark = pytest.mark.cluster
ROOT, SPARK = Path(__file__).parents[2], Path(pyspark.__file__).parent
JOBS = (
    *("ingest_sources", "tokenize_documents", "select_documents", "mine_phrases"),
    *("rank_phrases", "embed_phrases", "write_table", "calibrate_table"),
)


def free_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self._stack, port, self._ui = folder, stack, free_port(), free_port()
        venv.create(folder / "env", symlinks=True)
        self.python = folder / "env/bin/python"
        # Python reads no .pth file in a folder that is added this way, so the checkout stays out.
        (next(folder.glob("env/lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        self.environment = {name: value for name, value in os.environ.items() if "PYTHON" not in name} | {
            "JAVA_HOME": str(java_home()),
            "JAVA_TOOL_OPTIONS": QUICK_JVM,
            "SPARK_HOME": str(SPARK),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PYSPARK_PYTHON": str(self.python),
        }
        self.url = f"spark://127.0.0.1:{port}"
        self._start("master", "master.Master", f"--port={port}", f"--webui-port={self._ui}")
        for name in ("first", "second"):
            sizes = ("--cores=1", "--memory=1g", f"--webui-port={free_port()}", f"--work-dir={folder / name}")
            self._start(name, "worker.Worker", *sizes, self.url)
        wait_for(lambda: self.state()["aliveworkers"] == 2)

    def _start(self, name, role, *options):
        words = [word for option in ("--host=127.0.0.1", *options) for word in option.split("=", 1)]
        command = [SPARK / "bin/spark-class", f"org.apache.spark.deploy.{role}", *words]
        return self.launch(name, command)

    def launch(self, name, command):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )
        self._stack.callback(self._stop, process)
        return process

    @staticmethod
    def _stop(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def state(self):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self._ui}/json/") as response:
            return json.load(response)

    def busy_executor(self, application):
        """The process of one of this cluster's executors that has begun a second task."""
        for log in self.folder.glob(f"*/{application}/*/stderr"):
            if log.read_text().count("Running task") > 1:
                return next(int(p.name) for p in Path("/proc").glob("[0-9]*") if is_executor_in(p, log.parent))
        return None


def is_executor_in(process, folder):
    with suppress(OSError):
        return (process / "cwd").resolve() == folder and b"ExecutorBackend" in (process / "cmdline").read_bytes()
    return False


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:
        yield Cluster(tmp_path.resolve(), stack)


def test_the_jobs_build_the_local_table_though_executors_are_killed(cluster, arguments, expected, tmp_path):
    assert subprocess.run([cluster.python, "-c", "import gramtable"], env=cluster.environment, cwd=tmp_path).returncode
    code = tmp_path / "gramtable.zip"
    subprocess.run(["make", "py-files", f"ZIP={code}", f"PYTHON={sys.executable}"], cwd=ROOT, check=True)
    submit = [SPARK / "bin/spark-submit", "--master", cluster.url, "--py-files", code]
    submit += [
        "--properties-file",
        ROOT / "conf/spark-cluster.conf",
        "--executor-cores",
        "1",
        "--executor-memory",
        "1g",
    ]
    for job in JOBS:
        command = [*submit, "--conf", "spark.log.level=INFO", ROOT / f"jobs/{job}.py", *arguments, "--out=table"]
        driver, is_disturbed = cluster.launch(job, command), job in ("mine_phrases", "write_table")
        if is_disturbed:
            application = wait_for(lambda: cluster.state()["activeapps"])[0]["id"]
            os.kill(wait_for(lambda app=application: cluster.busy_executor(app)), signal.SIGKILL)
        status, log = driver.wait(), (tmp_path / f"{job}.log").read_text()
        assert status == 0, log[-5000:]
        assert ("Lost executor" in log) == is_disturbed
        wait_for(lambda: not cluster.state()["activeapps"])
    for worker in ("first", "second"):
        assert any("Finished task" in log.read_text() for log in (tmp_path / worker).glob("*/*/stderr"))
    assert table_contents(tmp_path / "table") == expected
