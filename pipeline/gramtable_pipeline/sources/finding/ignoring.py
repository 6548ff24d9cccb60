"""Which paths of a folder or an archive, and which splits of a dataset, are left out, and why."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from gramtable.output import progress
from gramtable.output.wording import printable
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.notices import Notice

_EXCLUDED, _IGNORED = "excluded files and folders", "ignored files and folders"
LINKS, _SPLITS = "links out of the input", "files of test splits"
_WHY = {
    _IGNORED: ".gitignore leaves out {}. Set ingest.gitignore=false to read what it lists.",
    LINKS: "left out {}, for linking to a place outside it. Set ingest.follow_links=true to read such files.",
    _SPLITS: "left out {}, as a test or validation split beside train. To read one, give it as an input.",
}
_CORPUS_FILE = re.compile(r"\.(?:jsonl?|ndjson|[ct]sv|parquet|arrow|txt)(?:\.\w+)?\Z")
_SPLIT = re.compile(r"(?<![a-z])(train|test|valid(?:ation)?|val|dev|eval(?:uation)?)(?:ing)?(?![a-z])")
_SHARD = re.compile(r"[-_.]*(?:[0-9a-f]{16,}|(?<!\d)(?!(?:19|20)\d\d(?!\d))\d+)(?:-of-\d+)?")


class Ignoring:
    """Judges the paths inside one source or archive, and counts those that it leaves out.

    `gitignore_in` gives the .gitignore of a folder inside it, which is empty if there is none.
    """

    def __init__(self, source: str, config: IngestConfig, gitignore_in: Callable[[str], bytes]) -> None:
        self._source, self._config = source, config
        self._rules = cache(lambda folder: _rules_of(gitignore_in(folder)))
        self.left_out = defaultdict[str, set[str]](set)

    def leaves_out(self, path: str, is_dir: bool, top: int = 0) -> bool:
        """Judges a path by itself, and not by its folders. The first `top` of those have no say."""
        if is_excluded(path + "/" * is_dir, self._config):
            self.left_out[_EXCLUDED].add(path)
            return True
        parts = path.split("/")
        for depth in reversed(range(top, len(parts))) if self._config.gitignore else ():
            # As in git, the last rule that matches decides, in the nearest file that has one.
            rules, inner = self._rules(posixpath.join("", *parts[:depth])), "/".join(parts[depth:])
            if rule := next((rule for rule in rules if _matches(rule, inner, is_dir)), None):
                if rule.include:
                    self.left_out[_IGNORED].add(path)
                return bool(rule.include)
        return False

    def tests_among(self, paths: Iterable[str]) -> set[str]:
        self.left_out[_SPLITS] = _test_splits(paths)
        return self.left_out[_SPLITS]

    def notices(self) -> list[Notice]:
        notices = []
        for kind, paths in self.left_out.items():
            examples = ", ".join(sorted(paths)[:3]) + " and more" * (len(paths) > 3)
            warning = f"{self._source}: {_WHY[kind].format(examples)}" if kind in _WHY else ""
            notices += [Notice(kind, warning, len(paths))] * bool(paths)
        return notices


def splits_to_read(splits: Collection[str], dataset: str, how_to_choose: str) -> list[str]:
    """Chooses `train`, or else all splits but those for testing: a table should not hold what it is tested on."""
    others = [split for split in splits if not (found := _SPLIT.search(split)) or found[1] == "train"]
    read = ["train"] if "train" in splits else others or list(splits)
    if len(splits) > 1:
        left = ", ".join(split for split in splits if split not in read)
        choice = f"the split{'s' * (len(read) > 1)} {', '.join(read)}" + f", and not {left}" * bool(left)
        progress.log(printable(f"{dataset}: reading {choice}. To choose a split, {how_to_choose}."))
    return read


def _test_splits(paths: Iterable[str]) -> set[str]:
    """Picks the files that are named, or lie in a folder that is named, as a train split is but for the split."""
    found: dict[tuple[str, str], dict[str, list[str]]] = {}
    for path in paths:
        for split in _SPLIT.finditer(lower := path.lower()) if _CORPUS_FILE.search(path.lower()) else ():
            rest = _SHARD.sub("", _CORPUS_FILE.sub("", lower[split.end() :]).partition("/")[0])
            found.setdefault((lower[: split.start()], rest), {}).setdefault(split[1], []).append(path)
    trained = {key for key, splits in found.items() if splits.pop("train", None)}
    beside_train = (splits for (start, rest), splits in found.items() if trained & {(start, rest), (start, "")})
    return {path for splits in beside_train for own in splits.values() for path in own}


def is_excluded(path: str, config: IngestConfig) -> bool:
    """Tells whether `ingest.exclude` matches a path inside a source or an archive."""
    return bool(config.exclude) and _compiled(config.exclude).match_file(path)


def _rules_of(gitignore: bytes) -> list[Any]:
    lines = tuple(gitignore.decode("utf-8-sig", "surrogateescape").splitlines())
    return [rule for rule in reversed(_compiled(lines).patterns) if rule.include is not None] if lines else []


def _matches(rule: Any, path: str, is_dir: bool) -> bool:
    """Tells whether a rule matches a path itself. pathspec would also let `!src/` bring back all that is inside it."""
    written = rule.pattern.rstrip()
    path = (path if "/" in written[:-1] else path.rpartition("/")[2]) + "/" * (is_dir and written.endswith("/"))
    found = rule.match_file(path)
    return bool(found) and not (found.match.lastgroup and found.match.end() < len(path))


@cache
def _compiled(lines: tuple[str, ...]) -> Any:
    from pathspec import GitIgnoreSpec

    patterns = list[Any]()
    for line in lines:
        with suppress(ValueError):  # git, too, passes over a pattern that is not valid
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)
