"""The committed tree, installed as users install it."""

import subprocess
import sys
from pathlib import Path

import openai
import pytest

from tests.support.serving import WHEN, listening, user

pytestmark = pytest.mark.install
ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_base_package_reads_and_the_extras_build_and_serve(
    origin, tmp_path, table_folder, table, corpus, model_folder, encoder_folder
):
    url = ROOT.as_uri().replace("file://", "git+file://localhost")  # an older pip needs a host
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        url = next(tmp_path.glob("*.whl")).as_uri()
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, python, command = (tmp_path / "env/bin" / name for name in ("pip", "python", "gramtable"))

    run(pip, "install", f"gramtable @ {url}", cwd=tmp_path)
    installed = {line.split("==")[0].split(" @")[0] for line in run(pip, "freeze", cwd=tmp_path).splitlines()}
    assert installed == {"gramtable", "lmdb", "numpy", "PyStemmer", "xxhash", "zstandard"}
    program = f"import gramtable; print(gramtable.open({str(table_folder)!r}).phrase(700))"
    assert run(python, "-c", program, cwd=tmp_path).strip() == str(table.phrase(700))
    assert "is whole" in run(command, "verify", table_folder, cwd=tmp_path)
    assert "1874" in run(command, "search", table_folder.with_name("passage-table"), "lighthouses", cwd=tmp_path)

    run(pip, "install", "torch==2.13.0", cwd=tmp_path)
    run(pip, "install", f"gramtable[build,serve] @ {url}", cwd=tmp_path)
    settings = (f"--set=model={model_folder}", f"--set=embed.encoder={encoder_folder}", "--set=embed.max_vectors=100")
    assert "with it" in run(command, "build", "--input", corpus, "--out", "table", *settings, cwd=tmp_path)
    serving = command, "serve", table_folder.with_name("passage-table"), "--model", model_folder
    with listening(tmp_path / "serve.log", *serving) as port:
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
        reply = client.chat.completions.create(model="any", messages=[user(WHEN)], max_tokens=8)
    assert reply.sources[0]["document"] == "skerrow"
