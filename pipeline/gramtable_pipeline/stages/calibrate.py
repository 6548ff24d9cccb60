"""A written generation → its calibrations. It runs on the driver, on a GPU if there is one."""

from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from gramtable.output import progress
from gramtable.output.wording import printable
from gramtable.phrases.reader import PhraseReader
from gramtable.storage.reader import Resources
from gramtable_pipeline.calibration.windows import TooLittleText
from gramtable_pipeline.config import CalibrateConfig
from gramtable_pipeline.stages.sinks import Addition
from gramtable_pipeline.stages.stage import Context, Skip, Stage
from gramtable_pipeline.writing.files import remove
from gramtable_pipeline.writing.inheriting import INHERITED, OUTDATED
from gramtable_schemas.calibration import Calibration
from gramtable_schemas.errors import Error
from gramtable_schemas.held_out import how_to_give_text

_CACHE_BYTES = 256 << 20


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
        calibrations = reader.generation.calibrations()
        is_kept = any(own.model == config.model and _is_current(own, config.calibrate) for own in calibrations)
        try:
            files = [] if is_kept else _fit(context, reader, config.model)
        except TooLittleText as error:
            raise Skip(str(error)) from error
        for earlier in filter(_needs_fitting, reader.generation.calibrations()):
            try:
                if files and earlier.model == config.model:  # its weights have been replaced
                    stale = reader.generation.folder / earlier.file_name
                    remove(stale, publisher.out / publisher.manifest.generation / stale.name)
                else:
                    files += _fit(context, reader, earlier.model, earlier)
            except (Error, RuntimeError) as error:  # torch's when memory runs out
                progress.log(printable(f"warning: {earlier.model} keeps its calibration of an earlier build. {error}"))
        return files


def _needs_fitting(calibration: Calibration) -> bool:
    """One that was fitted on the user's own text can't be fitted again here."""
    return bool(calibration.figures.get(OUTDATED)) and calibration.figures.get("text") != "input"


def _is_current(calibration: Calibration, settings: CalibrateConfig) -> bool:
    figures = calibration.figures
    return not figures.get(OUTDATED) and (_is_users_own(calibration) or asdict(settings).items() <= figures.items())


def _is_users_own(calibration: Calibration) -> bool:
    return bool(calibration.figures.get(INHERITED)) and calibration.figures.get("text") == "input"


def _fit(context: Context, reader: PhraseReader, name: str, earlier: Calibration | None = None) -> list[Path]:
    """Fits a model, unless the generation has a calibration for its weights and the settings."""
    # Imported here, so that a build that keeps its calibrations doesn't wait for torch.
    from gramtable.engines.transformers.identity import calibration_for
    from gramtable.pretrained.models import load_for_calibration
    from gramtable_pipeline.calibration.fitting import calibrate

    config, settings = context.config, context.config.calibrate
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
    known = calibration_for(model, reader.generation.calibrations())
    if known and (_is_users_own(known) or _is_current(known, settings)):
        return []
    return [reader.generation.folder / calibrate(model, reader, settings, context.activity).file_name]


STAGE = Stage(
    name="calibrate",
    version=7,
    inputs=("write",),
    settings=("model", "calibrate"),
    uses_spark=False,
    steps=("loading the model",),
    run=_calibrate,
    output=Addition(),
)
