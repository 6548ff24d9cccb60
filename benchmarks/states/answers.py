"""What starting from a state does to the logits and the answers."""

from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer

import gramtable
from benchmarks.answers.grounding import asked
from benchmarks.answers.replies import replies_of
from benchmarks.parts import Row
from benchmarks.search.sets import Setup
from benchmarks.states.waits import table_for
from gramtable.engines.attachment import overridden
from gramtable.pretrained.models import CHAT_MODEL, load_for_serving, load_model
from gramtable.states.attention import PrefixCache, record_after
from gramtable.states.binding import format_for
from gramtable_pipeline.evaluation.questions import holds_answer

_COMPARED, _ANSWERED, _QUESTION_TOKENS = 4, 100, 16


def _chats(setup: Setup, count: int) -> list[Any]:
    with gramtable.open(table_for(setup, "360M")) as table:
        return [table.ground(asked(own["question"])).messages for own in setup.questions("nq")[:count]]


@torch.no_grad()
def exactness(setup: Setup) -> list[Row]:
    chats, model, rows = _chats(setup, _COMPARED), load_for_serving(CHAT_MODEL), []
    prompts = AutoTokenizer.from_pretrained(CHAT_MODEL).apply_chat_template(chats, add_generation_prompt=True)
    for dtype in ("float32", "int8"):
        state_format, errors = format_for(model, dtype, None), []
        for prompt in prompts["input_ids"]:
            lead, question = prompt[:-_QUESTION_TOKENS], prompt[-_QUESTION_TOKENS:]
            record = np.frombuffer(record_after(model, lead, state_format) or b"", np.uint8).copy()
            (cache := PrefixCache(model, state_format, lead)).load(record)
            read = model(torch.tensor([prompt])).logits[:, -_QUESTION_TOKENS:]
            errors.append(float((model(torch.tensor([question]), cache=cache).logits - read).abs().max()))
        rows.append([f"The largest error of a logit, from a state in {dtype}", f"{max(errors):.0e}"])
    return rows


def accuracy(setup: Setup) -> list[Row]:
    """Decodes in batches and in bfloat16, to be quick. So it rounds all of each prompt's keys and values."""
    chats, model = _chats(setup, _ANSWERED), load_model(CHAT_MODEL, dtype="bfloat16")
    state_format, bare = format_for(model, "int8", None), model.generate

    def rounding(ids: torch.Tensor, **options: Any) -> Any:
        return bare(ids, **options, cache=PrefixCache(model, state_format, range(ids.shape[1])))

    plain, answers = replies_of(model, chats), [own["answers"] for own in setup.questions("nq")]
    with overridden(model, generate=rounding):
        rounded = replies_of(model, chats)
    shares = (f"{np.mean(list(map(holds_answer, own, answers))):.1%}" for own in (plain, rounded))
    return [[f"Of {len(chats)} replies, those that hold the answer: by reading, and in int8", ", ".join(shares)]]
