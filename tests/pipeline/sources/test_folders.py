import json
import random
import shutil
import subprocess

import pytest

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.source import find_source
from tests.support.documents import tarred, zipped
from tests.support.reading import documents_of, notices_of, texts_of

SENTENCE = "The mill turns with the tide."
IGNORING = {
    ".gitignore": "node_modules/\n*.log\n!\n",
    "README.md": "README.md",
    "a.log": "a.log",
    "node_modules/pad/index.js": "index.js",
    "src/.gitignore": "!kept.log\n/made.js\n",
    "src/kept.log": "kept.log",
    "src/made.js": "made.js",
    "src/deep/made.js": "deep/made.js",
}


def test_ignored_files_are_left_out_and_counted_unless_that_is_turned_off(cli, saved_as):
    folder = saved_as(IGNORING)
    assert texts_of(folder) == ["README.md", "deep/made.js", "kept.log"]
    said = cli("preview", folder).err
    assert "3 ignored files and folders" in said
    assert "ingest.gitignore=false" in said
    assert len(texts_of(folder, gitignore=False)) == 6


def test_a_path_that_is_named_is_always_read(saved_as):
    folder = saved_as(IGNORING)
    assert texts_of(folder / "a.log", exclude=("*.log",)) == texts_of(folder / "*.log") == ["a.log"]
    assert texts_of(folder / "node_modules", exclude=("node_modules",)) == ["index.js"]


def test_exclude_adds_patterns_for_folders_and_globs(cli, saved_as):
    folder = saved_as(IGNORING)
    assert texts_of(folder, exclude=("/README.md", "deep/")) == ["kept.log"]
    assert texts_of(folder / "**/*.js", exclude=("node_modules/", "src/made.js")) == ["deep/made.js"]
    assert "1 excluded files and folders" in cli("preview", folder, "--set", "ingest.exclude=src").err


def test_a_folder_that_ignores_everything_says_so(cli, saved_as):
    folder = saved_as({".gitignore": "*\n", "a.txt": "Words."})
    assert ".gitignore leaves out a.txt" in cli("preview", folder, status=1).err


@pytest.mark.skipif(not shutil.which("git"), reason="git is the reference")
@pytest.mark.parametrize("seed", range(20))
def test_the_files_are_those_that_git_would_add_in_a_folder_and_in_its_archive(saved_as, seed):
    chance, folders = random.Random(seed), ["", "a/", "b/", "a/b/", "a/b/a/"]
    rules = [
        "*.x",
        "!*.x",
        "a",
        "b/",
        "/b",
        "!b",
        "!b/",
        "a/b",
        "**/f.y",
        "!f.y",
        "a/**",
        "/f.*",
        "b/*",
        "!a/*.y",
        "#a",
        "*",
        "!*/",
        "!a/f.x",
    ]
    files = {f"{folder}f.{suffix}": "Words." for folder in folders for suffix in "xyz"} | {"kept": "Words."}
    root = saved_as(files | {f"{folder}.gitignore": "\n".join(chance.sample(rules, 3)) for folder in folders[:3]})
    with (root / ".gitignore").open("a") as file:
        file.write("\n!kept")
    subprocess.run(["git", "init", "-q", root], check=True)
    listed = subprocess.check_output(
        ["git", "ls-files", "-o", "--exclude-per-directory=.gitignore"], cwd=root, text=True
    )
    found = find_source(str(root), IngestConfig()).named_files
    expected = {name for name in listed.split() if name in files}
    assert {str(file.relative_to(root)) for file in found} == expected
    members = {name: (root / name).read_bytes() for name in (*files, *(f"{own}.gitignore" for own in folders[:3]))}
    (archive := root / ".git/copy").write_bytes((zipped, tarred)[seed % 2](members))
    assert {document.id.removeprefix("copy/") for document in documents_of(archive)} == expected


DATA = {
    "package.json": json.dumps({"name": "mill", "description": SENTENCE}, indent=2),
    "tsconfig.json": '// Settings\n{\n  // strict\n  "compilerOptions": {"strict": true},\n}\n',
    "vectors.json": "[[1, 2], [3, 4]]",
    "levels.csv": "day,level\n" + "1,2.5\n" * 2000,
    "cases.csv": "input,output\n## A note\nnp.inf,0x7f\n1,2\n",
    "losses.jsonl": '{"step": 1, "run": "first"}\n' * 3,
    "SHA256SUMS": f"{'ab' * 32}  dump.xml.bz2\n{'cd' * 32} *index.txt.bz2\n",
    "dump.md5": f"MD5 (dump.xml.bz2) = {'ab' * 16}\r\n",
    "yarn.lock": "# yarn lockfile v1\n",
}


@pytest.mark.parametrize("name", DATA)
def test_settings_data_and_checksums_are_counted_and_fail_no_folder(cli, saved_as, name):
    printed = cli("preview", saved_as({name: DATA[name], "README.md": SENTENCE}))
    assert json.loads(printed.out)["text"] == SENTENCE
    assert "1 documents, 1 files of settings or data" in printed.err or "1 lists of checksums" in printed.err


def test_text_whose_lines_begin_with_a_hash_is_no_list_of_checksums(saved_as):
    assert len(texts_of(saved_as({"a.txt": f"{'ab' * 16} {SENTENCE}\n" * 3, "b.txt": SENTENCE}))) == 2


def test_such_a_file_is_read_if_it_is_named(cli, saved_as):
    folder = saved_as(DATA)
    assert texts_of(folder / "levels.csv")[0] == "day: 1\nlevel: 2.5"
    assert texts_of(folder / "SHA256SUMS") == [DATA["SHA256SUMS"]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", json.dumps({"story": SENTENCE})),
        ("a.jsonl", json.dumps({"story": "塔は丸くてとても高いです。"})),
        ("a.jsonl", json.dumps({"story": "यह किताब बहुत अच्छी है"})),
        ("a.json", json.dumps({"version": 1, "all": [{"story": SENTENCE}] * 5})),
        ("a.json", json.dumps([{"story": SENTENCE}] * 3)),
        ("a.json", json.dumps({"story": SENTENCE * 30})),
    ],
)
def test_a_corpus_with_no_text_field_still_fails_its_folder(cli, saved_as, name, content):
    assert "story'" in cli("preview", saved_as({name: content, "README.md": SENTENCE}), status=1).err


@pytest.mark.parametrize(
    ("train", "other", "told"),
    [
        ("data/train.jsonl", "data/test.jsonl", True),
        ("train-00000-of-00002.jsonl", "validation-00000-of-00001.jsonl", True),
        ("wiki.train.txt", "wiki.valid.txt", True),
        ("train.jsonl", "test_matched.jsonl", True),
        ("Training 2023.jsonl", "Evaluation 2024.jsonl", False),
        ("train/a.txt", "test/b.txt", True),
        ("train-times.txt", "test-results.txt", False),
        ("train.py", "test.py", False),
        ("train.txt", "latest.txt", False),
        ("one/train.txt", "two/test.txt", False),
    ],
)
def test_a_split_beside_train_is_left_out_unless_it_is_named(saved_as, tmp_path_factory, train, other, told):
    folder = saved_as(files := {train: '{"text": "Train."}', other: '{"text": "Other."}'})
    (archive := tmp_path_factory.mktemp("packed") / "a.zip").write_bytes(zipped(files))
    for source in (folder, folder / "**/*.*", archive):
        assert ("Other." not in texts_of(source)) == told
        assert [other in notice.warning for notice in notices_of(source)] == [True] * told
    assert texts_of(folder / other) == ["Other."]


def test_a_link_out_of_the_input_is_named_and_not_followed(saved_as):
    root = saved_as({"in/a.md": "Inside.", "in/deep/b.md": "Deeper.", "out/c.md": "Secret."})
    for name, target in {"file.md": "out/c.md", "folder": "out", "near.md": "in/a.md"}.items():
        (root / "in" / name).symlink_to(root / target)
    (root / "alias").symlink_to(root / "in")
    for source in ("in", "alias", "in/**/*.md"):
        assert texts_of(root / source) == ["Inside.", "Deeper.", "Inside."]
        assert "left out file.md, folder" in notices_of(root / source)[0].warning
    assert texts_of(root / "in/file.md") == ["Secret."]
    assert texts_of(root / "in", follow_links=True).count("Secret.") == 2
