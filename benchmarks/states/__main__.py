from benchmarks.search.sets import run_parts
from benchmarks.states import answers, conversation, waits

run_parts(
    (waits.HEADING, [waits.default_model, waits.smaller, waits.larger]),
    (["", "Measured"], [answers.exactness, answers.accuracy, waits.zipf, conversation.conversation]),
)
