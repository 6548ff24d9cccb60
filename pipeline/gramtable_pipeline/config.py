"""A build's settings, from a TOML file and `--set` flags."""

import dataclasses
import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar, get_type_hints

from gramtable.pretrained.loading import Dtype
from gramtable.storage.locations import Location, located
from gramtable.storage.sizes import parse_size
from gramtable_schemas import typed
from gramtable_schemas.errors import Error
from gramtable_schemas.keys import MAX_PHRASE_TOKENS
from gramtable_schemas.passages import PASSAGE_TOKENS
from gramtable_schemas.words import has_stemmer

T = TypeVar("T")
AUTO_EMBEDDED_TOKENS = 2_000_000
_HELD_OUT_ONE_IN, _HELD_OUT_MOST = 20, 256
_REDACTIONS = ("keys", "emails", "none")
_TYPED_LISTS = ("ingest.text_field", "ingest.exclude", "ingest.exclude_ids", "ingest.redact", "recall.languages")
# Such a list after the shell has taken its quotes. A comma inside a pattern's own brackets parts nothing.
_BRACKETED = re.compile(r"\[((?:[^][]|\[[^][]*\])*)\]")
_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|((?:\{[^{}]*\}|\[[^][]*\]|\([^()]*\)|[^,])+))""")


def setting(default: T, about: str, *, least: float | None = None, most: float | None = None) -> T:
    return field(default=default, metadata={"about": about, "least": least, "most": most})


@dataclass(frozen=True)
class IngestConfig:
    held_out: int | None = setting(
        None, "documents set aside for calibration (unset: 1 in 20, at most 256); 0 for none", least=0, most=10_000
    )
    text_field: tuple[str, ...] = setting((), "fields, paths or column numbers of the text (unset: found by name)")
    encoding: str = setting("", "of text files with no byte order mark (unset: UTF-8, or else detected)")
    chat_template: str = setting("", "render conversations with this model's chat template; true takes the build's")
    gitignore: bool = setting(True, "leave out what the .gitignore files inside an input folder list")
    follow_links: bool = setting(False, "also read what a symbolic link leads to outside the input folder")
    exclude: tuple[str, ...] = setting((), "more files to leave out, as patterns of a .gitignore")
    exclude_ids: tuple[str, ...] = setting((), "documents to leave out, by their IDs")
    redact: tuple[str, ...] = setting(("keys",), "turned into gaps, besides keys: emails, regular expressions; or none")
    categories: tuple[str, ...] = setting((), "keep only arXiv records in these categories, such as cs.CL or math")
    max_malformed: float = setting(0.05, "share of malformed records past which a build fails", least=0, most=1)

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise Error(f"ingest.encoding='{self.encoding}' is no encoding. Give one such as cp1251.") from error
        # A lone name is one field, and an empty one is none.
        fields = tuple(filter(None, [self.text_field] if isinstance(self.text_field, str) else self.text_field))
        object.__setattr__(self, "text_field", fields)
        object.__setattr__(self, "redact", _redactions(self.redact))

    @cached_property
    def excluded_ids(self) -> frozenset[str]:
        return frozenset(self.exclude_ids)

    def documents_held_out(self, documents: int) -> int:
        return min(documents // _HELD_OUT_ONE_IN, _HELD_OUT_MOST) if self.held_out is None else self.held_out


def _redactions(given: tuple[str, ...]) -> tuple[str, ...]:
    """Checks `ingest.redact`. Keys stay in it unless it is turned off, so that adding to it can't let them through."""
    names = list[str]()
    for entry in filter(None, given):
        if re.fullmatch(r"[A-Za-z, -]+", entry):
            names += (words := re.findall(r"[a-z-]+", entry.lower()))
            if unknown := [word for word in words if word not in _REDACTIONS]:
                raise Error(
                    f"ingest.redact has no '{unknown[0]}'. Give keys, emails, none or a regular expression. "
                    f"To redact these very words, write ({entry})."
                )
            continue
        try:
            names.append(re.compile(entry).pattern)
        except re.error as error:
            raise Error(f"ingest.redact has '{entry}', which is no regular expression: {error}.") from error
    return tuple(dict.fromkeys(["keys", *names] if names and "none" not in names else names))


@dataclass(frozen=True)
class MineConfig:
    max_order: int = setting(5, "tokens in the longest n-gram", least=1, most=MAX_PHRASE_TOKENS)
    min_count: int = setting(2, "occurrences that a phrase needs to be kept", least=1)
    entities: Literal["none", "fast", "model"] = setting(
        "fast", "how entities and terms are found: none, fast or model"
    )
    entity_model: str = setting("dslim/bert-base-NER", "token-classification model for entities = model")
    entity_sample: int = setting(1_000_000, "characters of the corpus that the entity model reads", least=1)


@dataclass(frozen=True)
class RankConfig:
    max_entries: int | None = setting(None, "keep only this many of the most frequent phrases", least=1)


@dataclass(frozen=True)
class EmbedConfig:
    encoder: str = setting("sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers model: hub name or folder")
    max_vectors: int = setting(100_000, "phrases that get a vector; 0 skips the stage", least=0)
    dtype: Literal["float16", "int8"] = setting("float16", "how vectors are stored: float16 or int8")
    batch_size: int = setting(256, "phrases encoded at once", least=1)
    precision: Literal["float32", "bfloat16", "int8"] = setting(
        "bfloat16", "of the encoder's products, where the hardware has it: float32, bfloat16 or int8"
    )


@dataclass(frozen=True)
class RecallConfig:
    enabled: bool = setting(True, "keep the whole corpus as passages, for search and recall; false leaves them out")
    vectors: Literal["auto", "true", "false"] = setting(
        "auto", f"embed the passages, to search by meaning; auto does up to {AUTO_EMBEDDED_TOKENS:,} tokens"
    )
    languages: tuple[str, ...] = setting((), "to stem words for, such as en or de (unset: detected)")

    def __post_init__(self) -> None:
        if unknown := [language for language in self.languages if not has_stemmer(language)]:
            raise Error(f"recall.languages has '{unknown[0]}', which Snowball has no stemmer for. Give one such as de.")

    def embeds(self, tokens: int) -> bool:
        return self.enabled and (tokens <= AUTO_EMBEDDED_TOKENS if self.vectors == "auto" else self.vectors == "true")


@dataclass(frozen=True)
class CalibrateConfig:
    max_tokens: int = setting(32_768, "tokens of calibration text that the model reads", least=512)
    exit_layer: int | None = setting(None, "also fit an early-exit head for prefetch after this layer", least=0)


@dataclass(frozen=True)
class StatesConfig:
    max_size: str = setting("1GiB", "the most disk that precomputed states take in the table")
    dtype: Literal["auto", "int8", "float16", "float32"] = setting(
        "auto", "how states are stored; auto is int8 for keys and values, and float32 for recurrent states"
    )
    layers: int | None = setting(None, "keep the recurrent states of only this many of the lowest layers", least=1)
    chunk_tokens: int = setting(
        PASSAGE_TOKENS, f"most tokens in a passage, up to {PASSAGE_TOKENS}", least=1, most=1 << 16
    )

    def __post_init__(self) -> None:
        parse_size(self.max_size, "states.max_size")


@dataclass(frozen=True)
class Config:
    kind: Literal["phrases", "states"] = setting("phrases", "the kind of table: phrases or states")
    model: str = setting("HuggingFaceTB/SmolLM2-135M", "hub name or folder; gives the tokenizer, and is calibrated")
    device: str = setting("auto", "where models run: cpu, cuda, cuda:1 and so on; auto is the GPUs, if there are any")
    dtype: Dtype = setting("auto", "of the calibrated model; auto is its own, if the device has that")  # noqa: RUF009
    input: tuple[str, ...] = setting((), "files, folders, globs, their URLs or hf:// datasets; --input replaces them")
    out: str = setting("", "the table's folder or URL; --out replaces it")
    work: str = setting("", "folder or URL for the stages' outputs (unset: the table's with .work added)")
    partitions: int | None = setting(
        None, "Spark partitions per stage (unset: by cores and size)", least=1, most=65_536
    )
    ingest: IngestConfig = IngestConfig()
    mine: MineConfig = MineConfig()
    rank: RankConfig = RankConfig()
    embed: EmbedConfig = EmbedConfig()
    recall: RecallConfig = RecallConfig()
    calibrate: CalibrateConfig = CalibrateConfig()
    states: StatesConfig = StatesConfig()

    @property
    def table(self) -> Location:
        return located(self.out).resolve()


def settings_of(section: Any, prefix: str = "") -> Iterator[tuple[str, "dataclasses.Field[Any]", Any]]:
    """Yields each setting's dotted key, definition and value."""
    for definition in dataclasses.fields(section):
        value = getattr(section, definition.name)
        if dataclasses.is_dataclass(value):
            yield from settings_of(value, f"{prefix}{definition.name}.")
        else:
            yield prefix + definition.name, definition, value


def recorded(section: Any) -> dict[str, Any]:
    """Returns a section as a manifest keeps it. A pattern to redact may spell out the secret, so it is not kept."""
    values = dataclasses.asdict(section)
    if isinstance(section, IngestConfig):
        values["redact"] = [name if name in _REDACTIONS else "a pattern" for name in section.redact]
        values["text_field"] = ",".join(section.text_field)
    return values


def load_config(path: Path | None = None, assignments: Sequence[str] = (), settings: Mapping[str, Any] = {}) -> Config:
    """Reads a file of settings, then flags, then Python values. The later ones win."""
    values = dict(_flatten(_read_toml(path))) if path else {}
    values |= dict(map(_parse_assignment, assignments)) | {key: _plain(value) for key, value in _flatten(settings)}
    nested: dict[str, Any] = {}
    for key, value in values.items():
        _check_known(key)
        section, _, name = key.rpartition(".")
        if key == "ingest.chat_template" and str(value).lower() in ("true", "false"):
            value = values.get("model", Config.model) if str(value).lower() == "true" else ""
        if key == "recall.vectors" and isinstance(value, bool | str):
            value = str(value).lower()
        value = str(value) if key == "states.max_size" else value
        listed = _as_texts(value) if _type_of(key) == tuple[str, ...] else value
        (nested.setdefault(section, {}) if section else nested)[name] = listed
    try:
        config = typed.load(Config, nested)
    except typed.Mismatch as error:
        raise Error(f"The setting {error}.") from error
    for key, definition, value in settings_of(config):
        least, most = definition.metadata["least"], definition.metadata["most"]
        if value is not None and least is not None and not least <= value <= (value if most is None else most):
            allowed = f"at least {least:,}" if most is None else f"from {least:,} to {most:,}"
            raise Error(f"The setting {key} must be {allowed}, not {value}.")
    return config


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_texts(value: Any) -> Any:
    """Makes a list of a lone value, and text of the whole numbers that IDs and columns often are."""
    items = [value] if type(value) in (str, int) else value
    return [str(item) if type(item) is int else item for item in items] if isinstance(items, list) else items


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Error(f"Can't read the config {path}: {error.strerror}. Corpus files go after --input.") from error
    except ValueError as error:
        raise Error(f"The config {path} is not valid TOML: {error}. Corpus files go after --input.") from error


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _check_known(key: str) -> None:
    known = [name for name, _, _ in settings_of(Config())]
    if key not in known:
        if in_section := [name for name in known if name.startswith(f"{key}.")]:
            raise Error(f"'{key}' is a section, not a setting. Its settings are: {', '.join(in_section)}.")
        same_name = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
        nearest = (same_name or difflib.get_close_matches(key, known, n=1, cutoff=0))[0]
        raise Error(f"Unknown setting '{key}'. Did you mean '{nearest}'? The settings are: {', '.join(known)}.")


def _type_of(key: str) -> Any:
    hint: Any = Config
    for name in key.split("."):
        hint = get_type_hints(hint)[name]
    return hint


def _is_quoted_toml(text: str) -> bool:
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return False
    return all(isinstance(item, str) for item in (value if isinstance(value, list) else [value]))


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not equals:
        raise Error(f"--set takes KEY=VALUE, such as mine.max_order=3, not '{assignment}'.")
    _check_known(key)
    if not text and _type_of(key) == int | None:
        return key, None
    if key in _TYPED_LISTS and not _is_quoted_toml(text):
        listed = _BRACKETED.fullmatch(text)
        if not listed and key == "ingest.text_field":  # a comma may be in a column's name
            return key, text
        return key, ["".join(item).strip() for item in _ITEM.findall(listed[1] if listed else text)]
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        return key, text  # the shell has taken the quotes
    return key, text if _type_of(key) is str and not isinstance(value, str) else value
