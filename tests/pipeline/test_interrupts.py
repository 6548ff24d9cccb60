import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import waiting_build
from tests.support.jvm import QUICK_JVM
from tests.support.waiting import wait_for


@pytest.mark.slowest
def test_ctrl_c_in_a_spark_stage_prints_one_line(corpus, model_folder, tmp_path):
    arguments = (tmp_path, f"--input={corpus}", f"--out={tmp_path / 'table'}", f"--set=model={model_folder}")
    build = subprocess.Popen(
        [sys.executable, waiting_build.__file__, *arguments],
        env=os.environ | {"JAVA_TOOL_OPTIONS": QUICK_JVM},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    )
    try:
        for name in waiting_build.WAITS:
            wait_for(lambda mark=tmp_path / name: mark.exists() or build.poll() is not None)
            assert build.poll() is None, build.stderr.read()
            os.killpg(build.pid, signal.SIGINT)  # to the whole group, as a terminal sends it
        statuses, printed = build.communicate(timeout=180)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(build.pid, signal.SIGKILL)
    assert statuses.split() == ["130"] * len(waiting_build.WAITS)
    without_heartbeats = [line for line in printed.splitlines() if " s  ... " not in line]
    assert without_heartbeats == ["gramtable: interrupted."] * len(waiting_build.WAITS)
    assert not (tmp_path / "table").exists()
    assert not list(tmp_path.glob("table.work/*/_stage.json"))
