"""What vLLM's `additional_config` and each request say of the memory."""

from dataclasses import dataclass, fields
from typing import Any

from gramtable.methods import Access, checked_strength, chosen_methods
from gramtable_schemas import typed
from gramtable_schemas.errors import Error

STRENGTH_FIELD = "gramtable_strength"


@dataclass(frozen=True)
class Settings:
    table: str
    dram: Any = "256MiB"
    model: str | None = None  # that names the calibration
    strength: float = 1.0
    methods: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        checked_strength(self.strength)
        chosen_methods(self.methods or None, Access.LOGITS)


def settings_in(vllm_config: Any) -> Settings:
    given = vllm_config.additional_config.get("gramtable")
    known = [field.name for field in fields(Settings)]
    if isinstance(given, dict) and (unknown := sorted(given.keys() - known)):
        raise Error(f"gramtable's processor has no setting '{unknown[0]}'. Its settings are: {', '.join(known)}.")
    try:
        return typed.load(Settings, given, "gramtable")
    except typed.Mismatch as error:
        example = """--additional-config '{"gramtable": {"table": "out/mine"}}'"""
        raise Error(f"gramtable's processor needs settings such as {example}. In those given, {error}.") from error


def strength_of(sampling_params: Any, default: float) -> float:
    """Reads a request's strength. vLLM answers a `ValueError` by refusing that request alone."""
    try:
        return checked_strength((sampling_params.extra_args or {}).get(STRENGTH_FIELD, default))
    except Error as error:
        raise ValueError(f"gramtable_{error}") from error
