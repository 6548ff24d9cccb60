"""The Arrow schema of each stage's output. Spark matches columns by position, so batches are built from these."""

import pyarrow as pa


def _schema(**columns: pa.DataType) -> pa.Schema:
    return pa.schema(list(columns.items()))


# A row is a document (it has a `hash`), a sound record with no text (`skipped` says what it is), or a malformed one.
INGESTED = _schema(
    hash=pa.binary(),
    id=pa.string(),
    title=pa.string(),
    text=pa.string(),
    names=pa.list_(pa.string()),
    url=pa.string(),
    description=pa.string(),
    page=pa.int64(),
    piece=pa.int64(),
    lead=pa.string(),
    is_code=pa.bool_(),
    file=pa.string(),
    skipped=pa.string(),
    position=pa.string(),
    reason=pa.string(),
    noted=pa.string(),
    warning=pa.string(),
    times=pa.int64(),
    part=pa.string(),  # identifies the file or the piece of it, with its contents
)

# `tokens` is little-endian int32 and ends in a boundary, so a column's buffer is itself a token stream.
TOKENIZED = _schema(hash=pa.binary(), length=pa.int64(), tokens=pa.binary())
SELECTED = TOKENIZED.append(pa.field("role", pa.string()))  # counted, held_out or repeats_corpus

# How often a word or a run of words was each of these. It is shuffled in cells: an Arrow stream for each bucket.
EVIDENCE = _schema(
    text=pa.string(),
    seen=pa.int64(),  # a word, or a window of content words
    opened=pa.int64(),  # such a window, where a noun phrase could begin
    closed=pa.int64(),  # and where one could end
    capitalised=pa.int64(),  # a longest run of capitalised words, in mid-sentence
    leading=pa.int64(),  # and at a sentence's start
    marked=pa.int64(),  # above 0 for a title or a link's anchor
    tagged=pa.int64(),  # by the entity model
)
CELLS = _schema(bucket=pa.int32(), cell=pa.binary())
# A name, or (kind 0) a window with the counts of its first word and, if it may be a term, of all but its last.
VERDICTS = _schema(
    bucket=pa.int32(), text=pa.string(), kind=pa.int8(), seen=pa.int64(), first=pa.int64(), most=pa.int64()
)
# Each spelling of an entity or a term, as int32. Tokens that occur more often than `ceiling` are mostly part of
# something else, as "LM" is of "LLM", and are no name.
NAMES = _schema(kind=pa.int8(), tokens=pa.binary(), ceiling=pa.int64())

# The miner's shuffle: one sorted run of packed keys, with their counts, in each row. Kind 0 is counted text,
# and a row of another kind holds the tokens of names, with their ceilings.
RUNS = _schema(order=pa.int32(), bucket=pa.int32(), keys=pa.binary(), counts=pa.binary(), kind=pa.int8())

# `key` and `continuations` are encoded as the table stores them.
MINED = _schema(key=pa.binary(), count=pa.int64(), kind=pa.int8(), continuations=pa.binary())
RANKED = MINED.insert(0, pa.field("id", pa.int64()))
EMBEDDED = _schema(slot=pa.int64(), id=pa.int64(), key=pa.binary(), row=pa.binary())

# `record` is encoded as the table stores it. A bucket of postings that has no key has no row.
# `document` identifies all that a passage was cut from, and `text` all that its encoder read.
PASSAGES = _schema(
    id=pa.int64(),
    length=pa.int64(),
    record=pa.binary(),
    document=pa.string(),
    place=pa.int64(),  # among its document's passages
    places=pa.int64(),  # how many those are
)
POSTINGS = _schema(id=pa.int64(), record=pa.binary())
PASSAGE_VECTORS = _schema(id=pa.int64(), row=pa.binary(), text=pa.binary())

# For a profile of rows. `gram` names an n-gram of token classes, and `mix` is its hash before the heads' primes.
GRAMS = _schema(order=pa.int32(), gram=pa.int64(), mix=pa.int64(), count=pa.int64())
# A row, the least of the `grams` n-grams that address it, and their occurrences.
TOUCHES = _schema(row=pa.int64(), order=pa.int32(), gram=pa.int64(), grams=pa.int64(), count=pa.int64())
HOT_ROWS = _schema(slot=pa.int64(), row=pa.int64(), count=pa.int64())

# `entry` is the shard's entry in the manifest, as JSON.
WRITTEN = _schema(part=pa.string(), shard=pa.int64(), entry=pa.string())
