"""The examples of the README and the walk-through, run as written. The default models' names lead to tiny ones."""

import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import pytest

from gramtable.retrieval.search import RERANKER
from gramtable_pipeline.config import Config
from tests.support.serving import served

ROOT = Path(__file__).parents[1]
ADDRESS = "http://127.0.0.1:8000/v1"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, model_folder, encoder_folder, reranker_folder, texts):
    folder = tmp_path_factory.mktemp("checkout")
    (corpus := folder / "my-corpus").mkdir()
    (corpus / "billing.md").write_text("# Billing\n\nThe billing service is maintained by the payments team.\n")
    (corpus / "teams.csv").write_text("service,maintainer\nsearch,the index team\n")
    (corpus / "email.html").write_text("".join(f"<p>{text}</p>" for text in texts[:6]))
    models = {Config().model: model_folder, Config().embed.encoder: encoder_folder, RERANKER: reranker_folder}
    for name, target in (models | {"my-documents": corpus}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target)
    return folder


@pytest.mark.parametrize("page", ["README.md", "docs/walkthrough.md"])
def test_the_examples_run(page, cli, spark, checkout, monkeypatch):
    monkeypatch.chdir(checkout)
    *scripts, (language, program) = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    with ExitStack() as running:
        for line in "".join(script for _, script in scripts).splitlines():
            match shlex.split(line, comments=True):
                case ["make", target]:
                    assert f"\n{target}:" in (ROOT / "Makefile").read_text()
                case ["gramtable", "serve", *arguments, "&"]:
                    client = running.enter_context(served(checkout / "serve.log", *arguments))
                case ["gramtable", "search", *arguments]:
                    assert "payments team" in cli("search", *arguments).out
                case ["gramtable", *arguments]:
                    assert cli(*arguments).out
                case words:
                    assert words == ["source", ".venv/bin/activate"]
        assert (language, ADDRESS in program) == ("python", True)
        exec(program.replace(ADDRESS, str(client.base_url)), names := {})
    assert names["message"].content
    assert Path("out/mine.report.html").exists()


def test_every_link_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
            anchors = {re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings}
            assert anchor in anchors | {""}, (page.name, target, anchor)
