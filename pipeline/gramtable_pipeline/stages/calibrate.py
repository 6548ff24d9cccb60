"""A written generation → a calibration for the configured model. It runs on the driver, on a GPU if there is one."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from gramtable.phrases.reader import PhraseReader
from gramtable.storage.reader import Resources
from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.config import Config
from gramtable_schemas.errors import Error

_CACHE_BYTES = 256 << 20


def calibrate_once(out: Path, manifest_name: str, config: Config) -> float | None:
    """Returns the seconds that it took, if there was anything to do."""
    with closing(PhraseReader(out, Resources(_CACHE_BYTES), manifest_name)) as reader:
        if "held_out" not in reader.manifest.files:
            reason = "no document was held out"
            if reader.manifest.counts["select"]["held_out_but_repeating_the_corpus"]:
                reason = "every held-out document repeats the rest of the corpus"
            progress.say(f"{'calibrate':<10}{'skipped':>8}  {reason}, so attach will use default gates")
            return None
        # Imported here, so that the stages that run no model don't wait for torch.
        from gramtable.engines.transformers.identity import calibration_for
        from gramtable_pipeline.calibration.fitting import calibrate
        from gramtable_pipeline.models.causal import load_model

        with progress.timed("calibrate") as activity:
            try:
                model = load_model(config.model)
            except Error as error:
                raise Error(f"The new table can't be calibrated (ingest.held_out=0 skips that). {error}") from error
            known = calibration_for(model, reader.generation.calibrations())
            if known and all(known.figures.get(key) == value for key, value in asdict(config.calibrate).items()):
                activity.result = "reused"
                return None
            calibrate(model, reader, config.calibrate, activity)
        return activity.seconds
