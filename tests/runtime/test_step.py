"""The compiled step, against a plain reference, on arrays and on a device."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gramtable
from gramtable.decoding.calibrations import LOGIT_METHODS, calibrated_table, calibration_named
from gramtable.decoding.contexts import contexts_at
from gramtable.decoding.continuations import Continuations
from gramtable.decoding.step import CalibratedTable, Method
from gramtable.decoding.vectors import all_slots, locate_rows, longest_slots, read_rows
from gramtable.methods import DEFAULT_METHODS, METHODS, Access
from gramtable.phrases.index import longest_of
from tests.support import stored
from tests.support.naive_step import corrected
from tests.support.processors import own_processor
from tests.support.tiny import VOCAB_SIZE

STOPS = [0, 1]


@pytest.fixture
def table(folder_with_projection, request):
    with gramtable.open(folder_with_projection, dram=getattr(request, "param", 100_000)) as opened:
        yield opened


@pytest.fixture
def calibrated(table, arrays):
    calibrated = CalibratedTable(table.reader, arrays, VOCAB_SIZE, STOPS)
    calibrated.methods.append(Continuations(calibrated))
    return calibrated


@pytest.fixture(scope="module")
def stream(tokenizer, texts):
    return tokenizer("".join(texts))["input_ids"]


def random_batch(stream, seed, size=12):
    """Ragged pieces of the corpus, some repetitive, with strangers and padding, and logits from flat to peaked."""
    random, contexts = np.random.default_rng(seed), []
    for length in random.choice([1, 2, 3, 7, 64, 127, 128, 129, 300], size):
        start = random.integers(len(stream) - length)
        tokens = np.array(stream[start : start + length] * random.choice([1, 1, 2]))
        strangers = random.random(len(tokens)) < random.choice([0, 0.1])
        tokens[strangers] = random.integers(-1, VOCAB_SIZE, strangers.sum())
        tokens[: random.choice([0, 0, len(tokens) // 2])] = -1
        contexts.append(tokens.tolist())
    logits = random.normal(size=(size, VOCAB_SIZE)) * random.choice([0.1, 3, 10], (size, 1)) + random.normal() * 20
    logits[random.random(logits.shape) < random.choice([0, 0.3])] = -np.inf
    return contexts, logits.astype(np.float32)


def applied(calibrated, contexts, logits, **options):
    logits = logits.copy()
    calibrated.begin(contexts, **options).apply(logits)
    return logits


@pytest.mark.parametrize("table", [0, 100_000, "256MiB"], indirect=True)
@pytest.mark.parametrize("seed", range(4))
def test_the_kernels_and_the_device_path_follow_the_reference(calibrated, naive, arrays, stream, seed):
    contexts, logits = random_batch(stream, seed)
    expected = [corrected(naive, arrays, *row, STOPS) for row in zip(contexts, logits, strict=True)]
    np.testing.assert_allclose(applied(calibrated, contexts, logits), expected, atol=1e-4)
    with torch.enable_grad():  # logits with gradients take the device's path
        calibrated.begin(contexts).apply(tensor := torch.from_numpy(logits).requires_grad_().clone())
    np.testing.assert_allclose(tensor.detach(), expected, atol=1e-3)


@pytest.mark.parametrize("table", [0, 20_000, "256MiB"], indirect=True)
def test_the_kernels_find_the_phrases_that_lmdb_and_a_dictionary_find(table, calibrated, naive, stream):
    """With no budget a search starts at a root. With some it starts at a leaf, and with more it ends in the trie."""
    tokens = np.array([*stream[:1500], *(token for phrase in naive.phrases if len(phrase) > 3 for token in phrase)])
    ends, index = np.arange(len(tokens)), table.reader.index
    expected = [
        [naive.ids.get(tuple(tokens[end - back : end + 1]), -1) if back <= end else -1 for back in range(index.longest)]
        for end in ends
    ]
    np.testing.assert_array_equal(calibrated.begin(contexts_at(tokens, ends), prefetch=False).ids_by_length, expected)
    np.testing.assert_array_equal(index.matches(tokens, ends), expected)


def test_sequences_may_come_go_be_reordered_and_roll_back(table, calibrated, arrays, stream):
    random, (contexts, logits) = np.random.default_rng(0), random_batch(stream, 0)
    for _ in range(40):
        for tokens in contexts:
            if random.random() < 0.2:
                del tokens[max(1, len(tokens) - 3) :]
            tokens.append(int(random.choice(stream)))
        rows = random.permutation(len(contexts))[: random.integers(1, 6)]
        together = applied(calibrated, [contexts[row] for row in rows], logits[rows], prefetch=random.random() < 0.5)
        for row, found in zip(rows, together, strict=True):
            fresh = CalibratedTable(table.reader, arrays, VOCAB_SIZE, STOPS)
            fresh.methods.append(Continuations(fresh))
            np.testing.assert_array_equal(found, applied(fresh, [contexts[row]], logits[[row]])[0])


def test_begin_starts_the_reads_that_apply_uses(table, calibrated, stream):
    step = calibrated.begin([stream[:40], stream[500:507]])
    started = table.stats()["prefetch"]["read"]
    step.apply(np.zeros((2, VOCAB_SIZE), np.float32))
    assert table.stats()["prefetch"]["used"] == started > 0 == table.stats()["hits"]["ssd"]


def test_logits_of_any_precision_and_layout_are_changed_in_place(calibrated, stream):
    contexts, logits = random_batch(stream, 1, size=3)
    logits = logits.astype(np.float16).astype(np.float32)
    expected = applied(calibrated, contexts, logits)
    for own in (logits.astype(np.float64), np.asfortranarray(logits), torch.from_numpy(logits).half()):
        calibrated.begin(contexts).apply(own)
        np.testing.assert_allclose(own, expected, rtol=1e-3, atol=1e-3)


def test_the_processor_takes_ragged_batches(table, stream):
    (contexts, logits), processor = random_batch(stream, 2), own_processor(table)
    contexts[3] = []
    together = processor(contexts, logits)
    np.testing.assert_array_equal(together, list(map(processor, contexts, logits)))
    np.testing.assert_array_equal(together[3], logits[3])
    with pytest.raises(gramtable.Error, match="a row of tokens for each row"):
        processor(contexts[1:], logits)


class Operations(TorchDispatchMode):
    """Notes torch's operations that compute, and leaves out views and uploads."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, _types, args=(), kwargs=None):
        if not operation.is_view and operation is not torch.ops.aten._to_copy.default:
            self.seen.append(operation)
        return operation(*args, **kwargs or {})


def test_logits_on_a_device_take_a_fixed_few_calls_and_are_never_read(calibrated, stream):
    """A tensor on `meta` has no values, so a copy to the host or a wait for a result would raise."""
    counts = []
    for size in (1, 1, 16):
        step = calibrated.begin([stream[start : start + 30] for start in range(size)])
        with Operations() as operations:
            step.apply(torch.empty(size, VOCAB_SIZE, device="meta", dtype=torch.bfloat16))
        counts.append(len(operations.seen))
    assert 0 < counts[1] == counts[2] <= 30


def test_the_vectors_kernels_find_what_the_tables_own_reads_find(table, calibrated, stream):
    step, store = calibrated.begin(random_batch(stream, 3, size=60)[0]), table.reader.vector_store
    slots = table.reader.slot_map.slots(step.ids_by_length)
    np.testing.assert_array_equal(all_slots(step), slots)
    np.testing.assert_array_equal(longest := longest_slots(step), longest_of(slots))
    rows = read_rows(step, store, locate_rows(store, longest))
    np.testing.assert_array_equal(rows[longest >= 0], store.read(longest[longest >= 0], table.reader.tiers))
    assert (longest < 0).any()
    assert not rows[longest < 0].any()


def test_a_new_method_is_one_class_and_two_lines(model, table, ids, monkeypatch):
    class BanRepeats(Method):
        def correct(self, step, logits):
            logits[np.arange(len(logits)), step.contexts[step.kept][:, -1]] = -np.inf

    monkeypatch.setitem(METHODS, "ban_repeats", Access.LOGITS)
    monkeypatch.setitem(LOGIT_METHODS, "ban_repeats", lambda table: BanRepeats())
    with gramtable.attach(model, table, methods=("continuations", "ban_repeats")):
        banned = model(ids).logits.isinf()
    assert torch.equal(banned, torch.nn.functional.one_hot(ids, VOCAB_SIZE).bool())


@pytest.mark.parametrize("as_tensor", [False, True])
def test_each_sequence_may_have_its_own_strength(stored_folder, tokenizer, as_tensor):
    tokens = tokenizer("Question: When was the lighthouse of Skerrow built?\nAnswer:")["input_ids"]
    strengths, bare = np.array([0, 0.3, 1, 2], np.float32), np.random.default_rng(0).normal(size=600).astype(np.float32)
    with gramtable.open(stored_folder / "passage-table") as table:
        reader = table.reader
        calibrated = calibrated_table(reader, reader.generation.calibrations()[0], 600, [0, 1], DEFAULT_METHODS)
        logits = np.tile(bare, (4, 1))
        with torch.enable_grad():  # a tensor that needs gradients takes the way of one on a device
            logits = torch.tensor(logits, requires_grad=True).clone() if as_tensor else logits
            calibrated.begin([tokens] * 4, strengths=strengths).apply(logits)
        expected = [own_processor(table, strength=float(own))(tokens, bare) for own in strengths]
    np.testing.assert_allclose(logits.detach() if as_tensor else logits, expected, atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_models_path_in_the_hubs_cache_names_its_calibration(table_copy, stored_folder):
    stored.move_models(table_copy, str(stored_folder), "owner")
    with gramtable.open(table_copy) as table:
        found = calibration_named("/cache/hub/models--owner--llama/snapshots/0f3a", table.reader)
    assert found.model == "owner/llama"
