import numpy as np
import pytest
import torch

import gramtable
from gramtable.decoding.device import Candidates
from gramtable.output import progress
from gramtable.pretrained.models import load_for_calibration
from gramtable_pipeline.calibration.control import control_arrays
from gramtable_pipeline.calibration.fitting import calibrate
from gramtable_pipeline.calibration.projection import errors_of, newton_step
from gramtable_pipeline.calibration.recording import Recording
from gramtable_pipeline.calibration.ridge import Ridge
from gramtable_pipeline.calibration.scorer import Batch, fit_scorer
from gramtable_pipeline.config import CalibrateConfig
from tests.support import tiny


def test_the_projection_is_a_centred_ridge_regression_onto_the_whitened_gradient():
    torch.manual_seed(0)
    embeddings, vectors, targets = torch.randn(50, 6), torch.randn(400, 4) + 1, torch.randint(50, (400,))
    hidden = torch.randn(400, 6, requires_grad=True)
    torch.nn.functional.cross_entropy(hidden @ embeddings.T, targets, reduction="sum").backward()
    gradient, centred = -hidden.grad.numpy(), (vectors - vectors.mean(0)).numpy()
    linear = np.linalg.lstsq(np.vstack([centred, 20 * np.eye(4)]), np.vstack([gradient, np.zeros((4, 6))]))[0]
    expected = centred @ linear @ np.linalg.inv(gradient.T @ gradient / 400 + 0.01 * np.eye(6))

    ridge, errors = Ridge(4, 6), errors_of((hidden.detach() @ embeddings.T).log_softmax(-1), targets, embeddings)
    for rows in torch.arange(400).split(150):
        ridge.add(vectors[rows], errors[rows])
    projection = newton_step(ridge, errors.T @ errors / 400)
    np.testing.assert_allclose(vectors @ projection[:-1] + projection[-1], expected, atol=1e-5)


def one_candidate_each(rates):
    """The model gives it 0.1, and its one feature says how often it really comes."""
    feature = torch.arange(200) % 2
    is_target = (torch.arange(200) // 2 < 100 * torch.tensor(rates)[feature]).float()
    inputs, probabilities = feature[:, None].float(), torch.full((200,), 0.1)
    return Batch(
        Candidates(inputs, probabilities, torch.arange(200), torch.ones(200), torch.tensor(np.inf), 200), is_target
    )


@pytest.mark.parametrize(("checked", "expected"), [((0.02, 0.5), (0.02, 0.5)), ((0.1, 0.1), (0.1, 0.1))])
def test_the_scorer_learns_true_rates_unless_other_text_denies_them(checked, expected):
    batch = one_candidate_each((0.02, 0.5))
    weights = fit_scorer([batch], [one_candidate_each(checked)], np.ones((3, 1), np.float32)).checked
    odds = batch.candidates.changes(torch.from_numpy(weights))[:2].exp() / 9
    np.testing.assert_allclose(odds / (1 + odds), expected, atol=0.01)


def test_the_final_scorer_learns_from_the_checking_text_too():
    fitting, checking = one_candidate_each((0.02, 0.4)), one_candidate_each((0.02, 0.6))
    for weights, rate in zip(fit_scorer([fitting], [checking], np.ones((3, 1), np.float32)), (0.4, 0.5), strict=True):
        odds = fitting.candidates.changes(torch.from_numpy(weights))[1].exp() / 9
        assert odds / (1 + odds) == pytest.approx(rate, abs=0.05)


@pytest.mark.parametrize(("architecture", "settings"), [("llama", {}), ("gemma2", {"final_logit_softcapping": 0.5})])
def test_recorded_states_give_the_models_own_logits(table, architecture, settings):
    model = tiny.causal_model(architecture, **settings)
    recording = Recording(model, table.reader, 512, progress.Activity("calibrate"))
    for piece in recording.checking:
        expected = model(torch.from_numpy(piece.tokens[None]).long()).logits[0, piece.ends]
        torch.testing.assert_close(recording.logits(piece.hidden), expected, atol=1e-4, rtol=1e-4)


def test_calibrating_changes_no_weight_and_no_random_state(table_copy, model):
    before, config = {name: w.clone() for name, w in model.state_dict().items()}, model.generation_config.to_dict()
    state = torch.get_rng_state()
    with gramtable.open(table_copy) as table:
        calibrate(model, table.reader, CalibrateConfig(max_tokens=512), progress.Activity("calibrate"))
    assert all(torch.equal(weights, before[name]) for name, weights in model.state_dict().items())
    assert all(weights.grad is None for weights in model.parameters())
    assert model.generation_config.to_dict() == config
    assert torch.equal(torch.get_rng_state(), state)


def test_controls_are_fitted_when_they_are_asked_for(table_copy, model):
    with gramtable.open(table_copy) as table:
        reader, config = table.reader, CalibrateConfig(max_tokens=512)
        calibration = calibrate(model, reader, config, progress.Activity("calibrate"))
        assert not [name for name in calibration.arrays if "control" in name]
        arrays = control_arrays(model, reader, calibration)
    assert arrays["scorer"] is arrays["control_scorer"]
    assert not np.array_equal(arrays["scorer"], calibration.arrays["scorer"])


@pytest.mark.parametrize(
    ("stored", "features", "asked", "expected"),
    [
        ("bfloat16", ["avx512_bf16"], "auto", "bfloat16"),
        ("bfloat16", ["avx512_bf16"], "float32", "float32"),
        ("bfloat16", [], "auto", "float32"),
        ("float32", ["amx_bf16"], "auto", "float32"),
    ],
)
def test_calibration_takes_bfloat16_where_it_loses_no_weight(
    model, tmp_path, monkeypatch, stored, features, asked, expected
):
    model.to(getattr(torch, stored)).save_pretrained(tmp_path)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
    assert load_for_calibration(str(tmp_path), "cpu", asked).dtype == getattr(torch, expected)
