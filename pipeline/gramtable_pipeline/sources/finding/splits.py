"""A table should not hold the text that it is tested on. Of a dataset's splits only `train` is read."""

import re
from collections.abc import Collection, Iterable

from gramtable.output import progress
from gramtable.output.wording import printable

_CORPUS_FILE = re.compile(r"\.(?:jsonl?|ndjson|[ct]sv|parquet|arrow|txt)(?:\.\w+)?\Z")
_SPLIT = re.compile(r"(?<![a-z])(train|test|valid(?:ation)?|val|dev|eval(?:uation)?)(?:ing)?(?![a-z])")
_SHARD = re.compile(r"[-_.]*(?:[0-9a-f]{16,}|(?<!\d)(?!(?:19|20)\d\d(?!\d))\d+)(?:-of-\d+)?")


def splits_to_read(splits: Collection[str], dataset: str, how_to_choose: str) -> list[str]:
    others = [split for split in splits if not (found := _SPLIT.search(split)) or found[1] == "train"]
    read = ["train"] if "train" in splits else others or list(splits)
    if len(splits) > 1:
        left = ", ".join(split for split in splits if split not in read)
        choice = f"the split{'s' * (len(read) > 1)} {', '.join(read)}" + f", and not {left}" * bool(left)
        progress.log(printable(f"{dataset}: reading {choice}. To choose a split, {how_to_choose}."))
    return read


def test_splits(paths: Iterable[str]) -> set[str]:
    """Picks the files that are named, or lie in a folder that is named, as a train split is but for the split."""
    found: dict[tuple[str, str], dict[str, list[str]]] = {}
    for path in paths:
        for split in _SPLIT.finditer(lower := path.lower()) if _CORPUS_FILE.search(path.lower()) else ():
            rest = _SHARD.sub("", _CORPUS_FILE.sub("", lower[split.end() :]).partition("/")[0])
            found.setdefault((lower[: split.start()], rest), {}).setdefault(split[1], []).append(path)
    trained = {key for key, splits in found.items() if splits.pop("train", None)}
    beside_train = (splits for (start, rest), splits in found.items() if trained & {(start, rest), (start, "")})
    return {path for splits in beside_train for own in splits.values() for path in own}
