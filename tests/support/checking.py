"""Comparing a calibration's figures with what a model does."""

import torch

from gramtable_pipeline.calibration import views
from gramtable_pipeline.calibration.scorer import Scorers, fit_scorer


def keep_checked_scorer(patch):
    """Makes calibration store the scorer that it measured, and not the one that it then trains on all the text."""
    patch.setattr(views, "fit_scorer", lambda *given: Scorers(*[fit_scorer(*given).checked] * 2))


@torch.no_grad()
def losses_on_new_tokens(model, window):
    ids = torch.from_numpy(window.tokens)
    losses = torch.nn.functional.cross_entropy(model(ids[None, :-1]).logits[0], ids[1:], reduction="none")
    return losses[window.is_new[1:]]


def leave_out_scorer(patch):
    """Spares builds the fit of recall's scorer, which search does without."""
    from gramtable_pipeline.builds.kinds import KINDS

    patch.setitem(KINDS, "phrases", [stage for stage in KINDS["phrases"] if stage.name != "scorer"])
