"""A written generation → its calibrations. It runs on the driver, on a GPU if there is one."""

from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from gramtable.phrases.reader import PhraseReader
from gramtable.storage.reader import Resources
from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.cli.output.wording import printable
from gramtable_pipeline.stages.sinks import Addition
from gramtable_pipeline.stages.stage import Context, Skip, Stage
from gramtable_pipeline.store.files import remove
from gramtable_pipeline.store.inheriting import INHERITED
from gramtable_pipeline.store.work import fingerprint
from gramtable_schemas.calibration import Calibration
from gramtable_schemas.errors import Error
from gramtable_schemas.held_out import how_to_give_text

_CACHE_BYTES = 256 << 20
_MEMO, _MEMO_FILE = "recording", "tensors"


def _calibrate(context: Context) -> list[Path]:
    """Calibrates for the configured model and those that the last generation had, and returns the new files."""
    config, publisher = context.config, context.build.publisher
    table = publisher.local_table(publisher.manifest)
    with closing(PhraseReader(table, Resources(_CACHE_BYTES), publisher.manifest)) as reader:
        if "held_out" not in reader.manifest.files:
            if reader.generation.calibrations():  # on the user's own text, or inherited
                return []
            reason = "no document was held out"
            if reader.manifest.counts["select"]["held_out_but_repeating_the_corpus"]:
                reason = "every held-out document repeats the rest of the corpus"
            raise Skip(f"{reason}, so attach will use default gates. {how_to_give_text(str(config.table))}")
        # Imported here, so that the stages that run no model don't wait for torch.
        from gramtable_pipeline.calibration.fitting import file_of
        from gramtable_pipeline.calibration.windows import TooLittleText

        try:
            files = _fit(context, reader, config.model)
        except TooLittleText as error:
            raise Skip(str(error)) from error
        for earlier in filter(_is_stale, reader.generation.calibrations()):
            try:
                if files and earlier.model == config.model:  # its weights have been replaced
                    stale = file_of(earlier, reader)
                    remove(stale, publisher.out / publisher.manifest.generation / stale.name)
                else:
                    files += _fit(context, reader, earlier.model, earlier)
            except (Error, TooLittleText, RuntimeError) as error:  # torch's when memory runs out
                progress.say(printable(f"warning: {earlier.model} keeps its calibration of an earlier build. {error}"))
        return files


def _is_stale(calibration: Calibration) -> bool:
    """One that was fitted on the user's own text can't be fitted again here."""
    return bool(calibration.figures.get(INHERITED)) and calibration.figures.get("text") != "input"


def _fit(context: Context, reader: PhraseReader, name: str, earlier: Calibration | None = None) -> list[Path]:
    """Fits a model, unless the generation has a calibration for its weights and the settings."""
    from gramtable.engines.transformers.identity import calibration_for, weight_signature
    from gramtable.pretrained.models import load_for_calibration
    from gramtable_pipeline.calibration.fitting import calibrate, file_of
    from gramtable_pipeline.calibration.memo import Memo

    config, work, settings = context.config, context.build.work, context.config.calibrate
    try:
        model = load_for_calibration(name, config.device, config.dtype)
    except Error as error:
        failure = "The new table can't be calibrated (ingest.held_out=0 skips that). " * (not earlier)
        raise Error(f"{failure}{error}") from error
    if earlier:
        if not calibration_for(model, [earlier]):
            raise Error("That name now has other weights.")
        settings = replace(
            settings, **{key: earlier.figures[key] for key in asdict(settings) if key in earlier.figures}
        )
    key = fingerprint(STAGE.version, str(config.table), weight_signature(model), str(model.dtype))
    known = calibration_for(model, reader.generation.calibrations())
    is_kept = known and known.figures.get(INHERITED) and not _is_stale(known)
    if is_kept or (known and not _is_stale(known) and asdict(settings).items() <= known.figures.items()):
        work.use(_MEMO, key)
        return []
    memo = Memo(work.folder / f"{_MEMO}-{key}" / _MEMO_FILE)
    calibration = calibrate(model, reader, settings, context.activity, memo=memo)
    memo.save(work.use(_MEMO, key) / _MEMO_FILE)  # only now is it in use: an earlier one may hold a removed text's
    return [file_of(calibration, reader)]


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
