"""A job: its settings, checked, and what they build."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import polars as pl

from streamest import jobfile
from streamest.errors import UserError, suggestion
from streamest.estimators.core.bank import StateBank
from streamest.estimators.core.watching import Watch
from streamest.models import DETAILS, KINDS, Model, build_model
from streamest.pipeline.job.endpoints import ENDPOINT_KEYS, Endpoints, noted_in, read_endpoints
from streamest.pipeline.rows import beside
from streamest.pipeline.sinks.base import Output, SinkRequest
from streamest.settings import read_settings
from streamest_connectors.base import STANDARD_STREAM, Input
from streamest_connectors.batch import Request, TimeSpec
from streamest_connectors.parsing.names import copied_names, requested_names
from streamest_connectors.parsing.spans import span_seconds

Name = Annotated[str, msgspec.Meta(min_length=1)]
Names = Name | Annotated[list[Name], msgspec.Meta(min_length=1)]

Span = Annotated[float, msgspec.Meta(gt=0, lt=1e300)]  # text such as "10s" is read as seconds

_SHOWN_OF_A_LONG_VALUE = 16
_SPANS = ("expire", "every", "silent_after")


class Settings(msgspec.Struct, frozen=True):
    """The top-level keys that say how rows are read and what is written."""

    time: Name | Annotated[list[Name], msgspec.Meta(min_length=1, max_length=7)] | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    time_format: Name | None = None
    timezone: Name | None = None
    key: Names | None = None
    keep: Name | list[Name] = []
    detail: str = "covariance"
    expire: Span | None = None
    late: Literal["drop"] | None = None
    every: Span | None = None
    silent_after: Span | None = None
    max_keys: Annotated[int, msgspec.Meta(gt=0, lt=2**32)] | None = None
    order_by: Names | None = None
    check_start: bool = True


def listed(names: str | list[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


@dataclass(frozen=True)
class Job:
    """Plain data, so it can be pickled and sent to another process."""

    settings: Settings
    kind: str  # the model table's name
    model_table: dict[str, Any]
    endpoints: Endpoints
    path: Path | None = None

    @property
    def input(self) -> Input | None:
        return self.endpoints.input

    @property
    def output(self) -> Output:
        return self.endpoints.output

    @property
    def key_columns(self) -> tuple[str, ...]:
        return listed(self.settings.key)

    @property
    def time_columns(self) -> tuple[str, ...]:
        return listed(self.settings.time)

    @property
    def missing(self) -> tuple[str | float, ...]:
        """The job's own markers for "no reading"."""
        return self.input.missing if self.input else ()

    def prepare(self, columns: Sequence[str] | None = None) -> "PreparedJob":
        """The job's model for an input with these columns."""
        with blamed_on(self.path):
            time = " ".join(self.time_columns) or None
            model = build_model(self.kind, self.model_table, time=time, columns=columns)
        settings, named = self.settings, {*self.key_columns, *self.time_columns}
        clock = (settings.time_unit, settings.time_format, settings.timezone)
        request = Request(
            numbers=tuple(model.columns),
            key=self.key_columns if isinstance(settings.key, list) else settings.key,
            time=TimeSpec(self.time_columns, *clock) if self.time_columns else None,
            keep=tuple(name for name in dict.fromkeys(listed(settings.keep)) if name not in named),
            sparse=model.zero_if_absent,
            degrees=self.input.degrees if self.input else {},
        )
        return PreparedJob(self, model, request)


@dataclass(frozen=True)
class PreparedJob:
    """A job with its model built, and what it asks of the input."""

    job: Job
    model: Model
    request: Request

    @property
    def copied_columns(self) -> list[str]:
        return copied_names(self.request)

    @property
    def input_columns(self) -> list[str]:
        return requested_names(self.request)

    @property
    def output_columns(self) -> list[str]:
        parts = self.copied_columns, self.model.output_names(self.job.settings.detail)
        return beside(*(pl.DataFrame(schema=names) for names in parts)).columns

    def sink_request(self, partitions: Sequence[int], **how: bool) -> SinkRequest:
        return SinkRequest(
            self.identity(),
            self.input_columns,
            self.request,
            self.output_columns,
            partitions,
            **how,
        )

    def new_bank(self, sweep: bool = True, watch: Watch | None = None) -> StateBank:
        chosen = self.job.settings
        return StateBank(
            self.model,
            chosen.detail,
            expire=chosen.expire,
            max_keys=chosen.max_keys,
            sweep=sweep,
            restarts=chosen.late != "drop",
            watch=watch,
        )

    def watch(self, detects: bool = False, ticks: bool = True) -> Watch | None:
        """What a run is to watch for. `detects` asks for events though the job stores none."""
        chosen, detects = self.job.settings, detects or bool(self.job.output.events)
        every = chosen.every if ticks else None
        if not (detects or every or chosen.silent_after):
            return None
        return Watch(every, chosen.silent_after, detects, moves=self.job.kind == "kalman")

    def identity(self) -> dict[str, str]:
        """All that shapes the output. Stored state serves only a job that agrees on each entry."""
        shaping = msgspec.structs.asdict(self.job.settings) | self.job.output.identity()
        shaping |= self.job.input.identity() if self.job.input else {}
        for harmless in ("max_keys", "order_by", "check_start"):
            del shaping[harmless]
        shaping |= {"time": self.job.time_columns, "keep": self.request.keep}
        texts = {
            key: msgspec.json.encode(value).decode() for key, value in shaping.items() if value
        }
        return {"model": self.model.fingerprint} | texts


def load_job(
    source: str | os.PathLike[str] | Mapping[str, Any],
    *,
    input: str | None = None,
    output: str | None = None,
    with_places: bool = True,
    amend: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    refusals: Mapping[str, str] | None = None,
) -> Job:
    """Read a job from a file or a table, raising one error that lists every problem.

    `input` and `output` replace the job's own. Without `with_places`, those keys and the
    connectors' tables are passed over, but for `input.missing` and `input.degrees`.
    `amend` may change the table before it is checked. `refusals` has a message for each key
    that the caller cannot serve.
    """
    path = None if isinstance(source, Mapping) else Path(source)
    problems: list[str] = []
    with blamed_on(path):
        given = (
            source
            if isinstance(source, Mapping)
            else jobfile.parse(jobfile.read_text(Path(source)))
        )
        problems += [message for key, message in (refusals or {}).items() if key in given]
        table = dict(given) if with_places else _without_places(given)
        table = amend(jobfile.with_environment(table, problems))
        overrides = {"input": input, "output": output}
        endpoints = read_endpoints(table, path.parent if path else Path(), overrides, problems)
        settings = _read_settings(table, problems)
        kind, model_table = _read_model(table, settings, problems)
        if problems:
            raise UserError(*dict.fromkeys(_without_secrets(it, given) for it in problems))
    return Job(settings, kind, model_table, endpoints, path)


def _without_places(given: Mapping[str, Any]) -> dict[str, Any]:
    table = {key: given[key] for key in given if key not in ENDPOINT_KEYS}
    if isinstance(source := given.get("input"), Mapping):
        kept = {key: source[key] for key in ("missing", "degrees") if key in source}
        table["input"] = {"path": STANDARD_STREAM} | kept
    return table


def _without_secrets(problem: str, table: Mapping[str, Any]) -> str:
    """A value that came from the environment is shown as the job writes it."""
    for name in dict.fromkeys(re.findall(r"\$\{(\w+)\}", str(table))):
        value = os.environ.get(name, "")
        for form in filter(None, (repr(value)[1:-1], value)):
            if len(form) > _SHOWN_OF_A_LONG_VALUE:  # a message may have cut it short
                pattern = re.escape(form[:_SHOWN_OF_A_LONG_VALUE]) + r"[^\s'\"]*"
                problem = re.sub(f"{re.escape(form)}|{pattern}", f"${{{name}}}", problem)
            else:
                problem = re.sub(rf"(?<![\w{{]){re.escape(form)}(?!\w)", f"${{{name}}}", problem)
    return problem


@contextlib.contextmanager
def blamed_on(path: Path | None) -> Iterator[None]:
    """Put the job file's name before each problem."""
    try:
        yield
    except UserError as error:
        if path is None:
            raise
        raise UserError(*(f"{path}: {problem}" for problem in error.problems)) from error


def _read_settings(table: Mapping[str, Any], problems: list[str]) -> Settings:
    """Whichever settings are sound, so that the model can still be checked."""
    sound = {}
    for key, value in table.items():
        if key in Settings.__struct_fields__:
            with noted_in(problems):
                sound[key] = _read_setting(key, value)
        elif key not in (*ENDPOINT_KEYS, *KINDS):
            known = (*ENDPOINT_KEYS, *Settings.__struct_fields__, *KINDS)
            problems.append(f"Unknown key '{key}'. {suggestion(str(key), known)}")
    settings = Settings(**sound)
    if settings.detail not in DETAILS:
        problems.append(
            f"Unknown detail {settings.detail!r}. {suggestion(settings.detail, DETAILS)}"
        )
    if "time" not in table:
        timed = [
            key for key in ("time_unit", "time_format", "timezone", "late", *_SPANS) if key in table
        ]
        problems += [f"'{key}' needs 'time', the name of the time column." for key in timed]
    return settings


def _read_setting(key: str, value: Any) -> Any:
    if key in _SPANS and isinstance(value, str | timedelta):
        value = span_seconds(value, key)
    value = getattr(read_settings(Settings, {key: value}), key)
    if key == "key" and len(columns := list(dict.fromkeys(listed(value)))):
        return columns if len(columns) > 1 else columns[0]
    return value


def _read_model(
    table: Mapping[str, Any], settings: Settings, problems: list[str]
) -> tuple[str, dict[str, Any]]:
    kinds = [kind for kind in KINDS if kind in table]
    if len(kinds) != 1 or not isinstance(table[kinds[0]], dict):
        problems.append(f"A job needs exactly one of the tables [{'], ['.join(KINDS)}].")
        return "", {}
    kind, model_table = kinds[0], dict(table[kinds[0]])
    # In TOML, a key added at the end of the file falls into the last table.
    for key in [key for key in (*ENDPOINT_KEYS, *Settings.__struct_fields__) if key in model_table]:
        problems.append(f"'{key}' belongs at the top of the job, above [{kind}].")
        del model_table[key]
    with noted_in(problems):
        build_model(kind, model_table, time=" ".join(listed(settings.time)) or None)
    return kind, model_table
