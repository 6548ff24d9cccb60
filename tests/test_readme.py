"""The README's examples, run as they are written. Folders with the default models' names hold tiny ones."""

import re
import shlex
from pathlib import Path

import pytest

from gramtable_pipeline.config import Config

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


@pytest.mark.usefixtures("tiny_reranker")
def test_the_examples_run(cli, spark, capsys, monkeypatch, tmp_path, table_folder, model_folder, encoder_folder, texts):
    monkeypatch.chdir(tmp_path)
    for name, folder in (
        (Config().model, model_folder),
        (Config().embed.encoder, encoder_folder),
        ("out/demo", table_folder),
    ):
        Path(name).parent.mkdir()
        Path(name).symlink_to(folder)
    Path("my-corpus").mkdir()
    for number, text in enumerate(texts[:6]):
        Path(f"my-corpus/{number}.txt").write_text(text)

    (program,) = examples("python")
    exec(program, {})
    assert "generated_text" in capsys.readouterr().out
    for line in "".join(examples("sh")).splitlines():
        command, *arguments = shlex.split(line, comments=True)
        if command == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
        elif command != "source":
            assert command == "gramtable"
            assert cli(*arguments).out
    assert Path("out/mine.report.html").exists()


def test_every_link_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
            anchors = {re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings}
            assert anchor in anchors | {""}, (page.name, target, anchor)
