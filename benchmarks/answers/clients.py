"""Sixteen clients at once, while the table is rebuilt."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai

from benchmarks.answers.grounding import asked
from benchmarks.common import build_command
from benchmarks.parts import Row
from benchmarks.search.sets import SEARCH_ONLY, Setup
from tests.support.serving import served

HEADING = ["", "Measured"]
_BOATS = """Albatross Barnacle Cormorant Dolphin Egret Fulmar Gannet Heron Ibis Jackdaw Kestrel Lapwing Mallard Narwhal
    Osprey Petrel"""


def clients(setup: Setup) -> list[Row]:
    """Each client asks for its own boat's berth, until it is told the new one."""
    corpus, table, boats = setup.out / "berths.jsonl", setup.out / "berths", _BOATS.split()

    def build(hundreds: int) -> None:
        records = (
            {"id": boat, "text": f"The {boat} is moored at berth {hundreds + n}."} for n, boat in enumerate(boats)
        )
        corpus.write_text("".join(json.dumps(record) + "\n" for record in records))
        subprocess.run(
            build_command(corpus, table, *SEARCH_ONLY, "recall.vectors=false"), check=True, capture_output=True
        )

    def ask(number: int) -> list[str]:
        outcomes, messages = list[str](), asked(f"At which berth is the {boats[number]} moored?")
        while True:
            try:
                reply = client.chat.completions.create(model="", messages=messages, max_tokens=16, timeout=600)
            except openai.OpenAIError:
                return [*outcomes, "errors"]
            berths = {int(berth) for berth in re.findall(r"\d{3}", reply.choices[0].message.content or "")}
            outcomes.append("crossed" if any(berth % 100 != number for berth in berths) else "their own")
            if str(200 + number) in reply.model_dump()["sources"][0]["text"]:
                return outcomes

    build(100)
    with served(setup.out / "serve.log", table) as client, ThreadPoolExecutor(len(boats)) as pool:
        asking = pool.map(ask, range(len(boats)))
        build(200)
        outcomes = [outcome for own in asking for outcome in own]
    counts = ", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("their own", "crossed", "errors"))
    return [["Replies to sixteen clients through a rebuild", counts]]
