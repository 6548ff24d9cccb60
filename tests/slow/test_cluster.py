"""A standalone master and two workers on loopback, whose Python has gramtable's dependencies and not gramtable."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pyspark
import pytest
import torch

import gramtable
from gramtable_pipeline.java import java_home
from tests.support.files import table_contents, without_fingerprint
from tests.support.jvm import QUICK_JVM
from tests.support.s3 import KEY, SECRET, free_ports
from tests.support.waiting import wait_for

pytestmark = pytest.mark.cluster
ROOT, SPARK = Path(__file__).parents[2], Path(pyspark.__file__).parent
NOBODY = 65534
JOBS = (
    *("ingest_sources", "tokenize_documents", "select_documents", "mine_phrases"),
    *("rank_phrases", "embed_phrases", "write_table", "calibrate_table"),
)


class Cluster:
    def __init__(self, folder, stack, worker_user=None, python=sys.executable):
        self.folder, self._stack, (port, self._ui) = folder, stack, free_ports(2)
        subprocess.run([python, "-m", "venv", "--without-pip", folder / "env"], check=True)
        self.python = folder / "env/bin/python"
        # Python reads no .pth file in a folder that is added this way, so the checkout stays out.
        (next(folder.glob("env/lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        self.environment = {
            name: value for name, value in os.environ.items() if "PYTHON" not in name and "AWS_" not in name
        } | {
            "AWS_EC2_METADATA_DISABLED": "true",
            "JAVA_HOME": str(java_home()),
            "JAVA_TOOL_OPTIONS": QUICK_JVM,
            "SPARK_HOME": str(SPARK),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PYSPARK_PYTHON": str(self.python),
        }
        self.url = f"spark://127.0.0.1:{port}"
        self._start("master", "master.Master", f"--port={port}", f"--webui-port={self._ui}")
        for name in ("first", "second"):
            (own := folder / name).mkdir()
            own.chmod(0o777)
            sizes = ("--cores=1", "--memory=1g", f"--webui-port={free_ports(1)[0]}", f"--work-dir={own}")
            homes = dict.fromkeys(("HOME", "TMPDIR"), str(own))
            self._start(name, "worker.Worker", *sizes, self.url, user=worker_user, variables=homes)
        wait_for(self._has_both_workers)

    def _has_both_workers(self):
        with suppress(json.JSONDecodeError):  # a master that is starting answers with a page
            return self.state()["aliveworkers"] == 2
        return False

    def _start(self, name, role, *options, **how):
        words = [word for option in ("--host=127.0.0.1", *options) for word in option.split("=", 1)]
        command = [SPARK / "bin/spark-class", f"org.apache.spark.deploy.{role}", *words]
        return self.launch(name, command, **how)

    def submit(self, name, job, *arguments, variables=None):
        code, command = self.folder / "gramtable.zip", [SPARK / "bin/spark-submit", "--master", self.url]
        if not code.exists():
            subprocess.run(["make", "py-files", f"ZIP={code}", f"PYTHON={sys.executable}"], cwd=ROOT, check=True)
        command += ["--py-files", code, "--conf", "spark.speculation=true", "--conf", "spark.speculation.quantile=0.5"]
        command += ["--properties-file", ROOT / "conf/spark-cluster.conf", "--conf", "spark.log.level=INFO"]
        command += ["--executor-cores", "1", "--executor-memory", "1g", ROOT / f"jobs/{job}.py", *arguments]
        return self.launch(name, command, variables=variables)

    def finish(self, name, driver, status=0):
        """Waits for a driver, and returns its log."""
        ended, log = driver.wait(), (self.folder / f"{name}.log").read_text()
        assert ended == status, log[-5000:]
        wait_for(lambda: not self.state()["activeapps"])
        return log

    def both_worked(self):
        logs = ((self.folder / worker).glob("*/*/stderr") for worker in ("first", "second"))
        return all(any("Finished task" in log.read_text() for log in own) for own in logs)

    def launch(self, name, command, user=None, variables=None):
        environment = self.environment | (variables or {})
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                command, cwd=self.folder, env=environment, user=user, stdout=log, stderr=log, start_new_session=True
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
        """The process of one of this cluster's executors that has begun a task of a stage."""
        for log in self.folder.glob(f"*/{application}/*/stderr"):
            if log.read_text().count("Running task") > 2:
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
    for job in JOBS:
        driver = cluster.submit(job, job, *arguments, "--out=table")
        if is_disturbed := job in ("mine_phrases", "write_table"):
            application = wait_for(lambda: cluster.state()["activeapps"])[0]["id"]
            os.kill(wait_for(lambda app=application: cluster.busy_executor(app)), signal.SIGKILL)
        assert ("Lost executor" in cluster.finish(job, driver)) == is_disturbed
    assert cluster.both_worked()
    assert table_contents(tmp_path / "table") == expected


def test_from_a_bucket_to_a_bucket(cluster, s3, corpus, arguments, expected, model, ids, tmp_path):
    """Only the driver is given the credentials. Spark may run any task twice."""
    s3.put(f"{(folder := s3.new_folder())}/in/{corpus.name}", corpus.read_bytes())
    building = ("build_table", *arguments[1:], f"--input={folder}/in", f"--out={folder}/table")
    cluster.finish("build", cluster.submit("build", *building, variables=s3.environment))
    assert cluster.both_worked()
    assert without_fingerprint(s3.table_contents(f"{folder}/table")) == without_fingerprint(expected)
    assert not [path for path in tmp_path.rglob("*") if path.suffix in (".parquet", ".blocks", ".lmdb")]
    for log in (*tmp_path.glob("*.log"), *tmp_path.glob("*/*/*/std*")):
        assert KEY not in log.read_text()
        assert SECRET not in log.read_text()
    bare = model.generate(ids, max_new_tokens=8, do_sample=False)
    with gramtable.open(f"{folder}/table") as table, gramtable.attach(model, table):
        assert not torch.equal(model.generate(ids, max_new_tokens=8, do_sample=False), bare)


def runs_as_nobody(python):
    with suppress(OSError):
        return subprocess.run([python, "-c", f"import os, venv; os.listdir('{SPARK}')"], user=NOBODY).returncode == 0
    return False


@pytest.fixture
def foreign_cluster(tmp_path):
    """Its workers run as nobody, who may pass through the tests' folders meanwhile."""
    pythons = (sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}")
    if not (python := next(filter(runs_as_nobody, pythons), None)):
        pytest.skip("only root can start workers as another user, who must be able to run a Python of this version")
    base = tmp_path.resolve().parent
    with ExitStack() as stack:
        for folder in (base.parent, base, *base.iterdir()):
            stack.callback(folder.chmod, mode := folder.stat().st_mode)
            folder.chmod(mode | 0o055)
        yield Cluster(tmp_path.resolve(), stack, NOBODY, python)


def test_executors_of_another_user(arguments, expected, foreign_cluster, tmp_path):
    foreign_cluster.finish("build", foreign_cluster.submit("build", "build_table", *arguments, "--out=table"))
    # Its Python may be another patch release, whose zipfile writes a calibration's headers differently.
    assert without_fingerprint(table_contents(tmp_path / "table")) == without_fingerprint(expected)
    assert (tmp_path / "table/generation-2/phrases-00000.blocks").stat().st_uid == NOBODY
    assert not [path for path in tmp_path.glob("table*/**/") if path.stat().st_mode & 0o002]
