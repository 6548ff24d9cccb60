"""Of a dataset's splits only `train` is read, so that a table does not hold the text it is tested on."""

from collections.abc import Collection

from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.cli.output.wording import printable


def splits_to_read(splits: Collection[str], dataset: str, how_to_choose: str) -> list[str]:
    read = ["train"] if "train" in splits else list(splits)
    if len(splits) > 1:
        others = ", ".join(split for split in splits if split not in read)
        choice = f"the split train, and not {others}" if others else f"the splits {', '.join(read)}"
        progress.say(printable(f"{dataset}: reading {choice}. To choose a split, {how_to_choose}."))
    return read
