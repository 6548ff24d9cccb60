"""Asks a model questions: bare, with the memory, and with the best passage in its prompt."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

import gramtable
from gramtable.output import progress
from gramtable.output.wording import columns
from gramtable.pretrained.loading import auto_tokenizer
from gramtable_pipeline.evaluation.questions import Question, f1, holds_answer
from gramtable_pipeline.evaluation.variants import Variants
from gramtable_pipeline.models.completion import chat_prompt

IN_PROMPT = "passage in the prompt"
_EXAMPLES = (
    ("What is the capital of France?", "Paris"),
    ("Who wrote Hamlet?", "William Shakespeare"),
    ("How many days are there in a week?", "seven"),
)
_SHORT_TOKENS, _CHAT_TOKENS = 10, 40
_BATCH_TOKENS = 4096


def prompt_for(question: str, passage: str, tokenizer: Any, chat: bool) -> str:
    """Puts a question in the chat template, or else after three examples of short answers."""
    lead = f"{passage}\n\n" if passage else ""
    if chat:
        return chat_prompt(tokenizer, lead + question)
    examples = "".join(f"Question: {asked}\nAnswer: {answer}\n\n" for asked, answer in _EXAMPLES)
    return f"{examples}{lead}Question: {question}\nAnswer:"


def greedy_replies(model: Any, tokenizer: Any, prompts: Sequence[list[int]], tokens: int, name: str) -> list[str]:
    """Decodes prompts of similar length together."""
    order, replies = sorted(range(len(prompts)), key=lambda number: -len(prompts[number])), [""] * len(prompts)
    padding = next(token for token in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if token is not None)
    with progress.timed(name.split()[0], lambda: f"{len(prompts) - len(order)} of {len(prompts)}"):
        while order:
            width = len(prompts[order[0]])
            batch = order[: max(1, _BATCH_TOKENS // width)]
            ids = torch.tensor([[padding] * (width - len(prompts[number])) + prompts[number] for number in batch])
            mask = torch.arange(width) >= torch.tensor([width - len(prompts[number]) for number in batch])[:, None]
            options = {"max_new_tokens": tokens, "do_sample": False, "pad_token_id": padding}
            output = model.generate(ids.to(model.device), attention_mask=mask.long().to(model.device), **options)
            for number, reply in zip(batch, tokenizer.batch_decode(output[:, width:], True), strict=True):
                replies[number] = reply
            del order[: len(batch)]
    return replies


def replies_to(model: Any, questions: Sequence[Question], passages: Sequence[str], chat: bool, name: str) -> list[str]:
    tokenizer = auto_tokenizer(model.name_or_path)
    texts = [prompt_for(asked.text, given, tokenizer, chat) for asked, given in zip(questions, passages, strict=True)]
    prompts = tokenizer(texts, add_special_tokens=not chat)["input_ids"]
    replies = greedy_replies(model, tokenizer, prompts, _CHAT_TOKENS if chat else _SHORT_TOKENS, name)
    return [(reply if chat else reply.split("\n")[0]).strip() for reply in replies]


def evaluate_questions(
    model: Any, table: gramtable.Table, questions: Sequence[Question], variants: Variants, chat: bool
) -> dict[str, Any]:
    by, lacking = table.reader.searcher.best_way
    progress.log(f"The passage for the prompt is found with --by {by}. {lacking}".strip())
    best = ["".join(passage.text for passage in table.search(question.text, 1, by=by)) for question in questions]
    figures = {}
    compared: Variants = {**variants, IN_PROMPT: nullcontext}
    for name, variant in compared.items():
        with variant():
            replies = replies_to(model, questions, best if name == IN_PROMPT else [""] * len(best), chat, name)
        figures[name] = scored(replies, questions)
    return {"questions": len(questions), "variants": figures}


def scored(replies: list[str], questions: Sequence[Question]) -> dict[str, Any]:
    pairs = [(reply, question.answers) for reply, question in zip(replies, questions, strict=True)]
    scores, held = np.array([f1(*pair) for pair in pairs]), np.mean([holds_answer(*pair) for pair in pairs])
    error = float(scores.std() / len(scores) ** 0.5)
    return {"f1": float(scores.mean()), "f1_error": error, "holds_answer": float(held), "replies": replies}


def render_questions(result: dict[str, Any]) -> str:
    rows = [
        (name, f"{100 * own['f1']:.1f} ± {100 * own['f1_error']:.1f}", f"{own['holds_answer']:.1%}")
        for name, own in result["variants"].items()
    ]
    return columns([(f"{result['questions']:,} questions", "F1, and its standard error", "holds the answer"), *rows])
