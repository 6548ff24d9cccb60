from pathlib import Path

import pytest

from gramtable_pipeline.sources.finding.paths import files_of
from gramtable_schemas.errors import Error


def test_linked_folders_are_read_once_and_broken_links_are_named(tmp_path, capsys):
    corpus, elsewhere = tmp_path / "corpus", tmp_path / "elsewhere"
    for folder in (corpus, elsewhere, corpus / "lost+found"):
        folder.mkdir()
        (folder / "a.txt").touch()
    (corpus / "linked").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(corpus)
    (corpus / "gone.txt").symlink_to(tmp_path / "nothing")
    assert files_of(str(corpus)) == [corpus / "a.txt", corpus / "linked" / "a.txt"]
    assert "gone.txt: it is a broken link" in capsys.readouterr().err


def test_a_folder_that_cannot_be_listed_is_an_error(tmp_path, monkeypatch):
    def refuse(folder):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "iterdir", refuse)
    with pytest.raises(Error, match="Permission denied"):
        files_of(str(tmp_path))
