"""The model type `gramtable` for lm-evaluation-harness.

The harness looks for no plugins, so this module stands in for its command:

    python -m gramtable_pipeline.evaluation.harness --model gramtable --model_args table=out/arxiv --tasks piqa
"""

import sys
from contextlib import ExitStack
from typing import Any

import gramtable
from gramtable.extras import needs_extra

try:
    with needs_extra("eval", "Scoring tasks"):
        from lm_eval.__main__ import cli_evaluate
        from lm_eval.api.registry import register_model
        from lm_eval.models.huggingface import HFLM
except gramtable.Error as missing:
    if __name__ == "__main__":
        sys.exit(f"gramtable: error: {missing}")
    raise


@register_model("gramtable")
class MemoryLM(HFLM):  # type: ignore[misc]
    """The harness's `hf` model with a memory attached until `close()`. Other arguments are those of `hf`."""

    def __init__(
        self,
        pretrained: Any = None,
        table: str | None = None,
        methods: str | None = None,
        dram: int | str | None = None,
        gpu: int | str | None = None,
        **arguments: Any,
    ) -> None:
        """Loads the model and attaches the table.

        `methods` are joined by "+", because the harness splits its arguments at commas.
        """
        if table is None and (pretrained is None or methods is None):
            raise gramtable.Error("Give --model_args table=FOLDER, or for no table pretrained=MODEL,methods=ngm.")
        budgets: dict[str, Any] = {name: size for name, size in (("dram", dram), ("gpu", gpu)) if size is not None}
        options: dict[str, Any] = {} if methods is None else {"methods": tuple(str(methods).split("+"))}
        with ExitStack() as stack:
            # The harness makes a number of a folder's name that looks like one.
            opened: Any = None if table is None else stack.enter_context(gramtable.open(str(table), **budgets))
            super().__init__(opened.reader.tokenizer.model if pretrained is None else pretrained, **arguments)
            stack.enter_context(gramtable.attach(self.model, opened, tokenizer=self.tokenizer, **options))
            self._memory = stack.pop_all()

    def close(self) -> None:
        self._memory.close()


def main() -> None:
    try:
        cli_evaluate()
    except gramtable.Error as error:
        sys.exit(f"gramtable: error: {error}")


if __name__ == "__main__":
    main()
