"""Runs the parts that have no result yet, and prints all results."""

from benchmarks.answers import clients, grounding, replies
from benchmarks.search.sets import run_parts

run_parts(
    (replies.HEADING, (replies.default_model, replies.smaller, replies.larger, replies.aws, replies.speed)),
    (grounding.HEADING, (grounding.gate, grounding.follow_ups)),
    (clients.HEADING, (clients.clients,)),
)
