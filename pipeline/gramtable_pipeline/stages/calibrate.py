"""A written generation → a calibration for the configured model. It runs on the driver, on a GPU if there is one."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from gramtable.phrases.reader import PhraseReader
from gramtable.storage.reader import Resources
from gramtable_pipeline.stages.sinks import Addition
from gramtable_pipeline.stages.stage import Context, Skip, Stage
from gramtable_pipeline.store.work import fingerprint
from gramtable_schemas.errors import Error
from gramtable_schemas.held_out import how_to_give_text

_CACHE_BYTES = 256 << 20
_MEMO, _MEMO_FILE = "recording", "tensors"


def _calibrate(context: Context) -> Path | None:
    """Calibrates unless the generation has a calibration for these weights and settings, and returns the new file."""
    config, publisher = context.config, context.build.publisher
    table = publisher.local_table(publisher.manifest)
    with closing(PhraseReader(table, Resources(_CACHE_BYTES), publisher.manifest)) as reader:
        if "held_out" not in reader.manifest.files:
            if reader.generation.calibrations():  # on the user's own text
                return None
            reason = "no document was held out"
            if reader.manifest.counts["select"]["held_out_but_repeating_the_corpus"]:
                reason = "every held-out document repeats the rest of the corpus"
            raise Skip(f"{reason}, so attach will use default gates. {how_to_give_text(str(config.table))}")
        # Imported here, so that the stages that run no model don't wait for torch.
        from gramtable.engines.transformers.identity import calibration_for, weight_signature
        from gramtable.pretrained.models import load_for_calibration
        from gramtable_pipeline.calibration.fitting import calibrate, file_of
        from gramtable_pipeline.calibration.memo import Memo
        from gramtable_pipeline.calibration.windows import TooLittleText

        try:
            model = load_for_calibration(config.model, config.device, config.dtype)
        except Error as error:
            raise Error(f"The new table can't be calibrated (ingest.held_out=0 skips that). {error}") from error
        work = context.build.work
        key = fingerprint(STAGE.version, str(config.table), weight_signature(model), str(model.dtype))
        known = calibration_for(model, reader.generation.calibrations())
        if known and all(known.figures.get(key) == value for key, value in asdict(config.calibrate).items()):
            work.use(_MEMO, key)
            return None
        memo = Memo(work.folder / f"{_MEMO}-{key}" / _MEMO_FILE)
        try:
            calibration = calibrate(model, reader, config.calibrate, context.activity, memo=memo)
        except TooLittleText as error:
            raise Skip(str(error)) from error
        memo.save(work.use(_MEMO, key) / _MEMO_FILE)  # only now is it in use: an earlier one may hold a removed text's
        return file_of(calibration, reader)


STAGE = Stage(
    name="calibrate",
    version=6,
    inputs=("write",),
    settings=("model", "calibrate"),
    uses_spark=False,
    steps=("loading the model",),
    run=_calibrate,
    output=Addition(),
)
