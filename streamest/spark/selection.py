"""Picks a job's columns from a DataFrame, and plans the task that will read them."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions, types

from streamest.errors import UserError
from streamest.pipeline.job.job import Job, PreparedJob, listed
from streamest.spark.task import INSTANT, SAMPLE_ROWS, Task
from streamest_connectors.parsing.names import as_hinted, locate

# Unicode's white space, which every source strips from a key or a time.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001)))).replace("\x1c\x1d\x1e\x1f", "")
_SORTABLE = (
    *(types.NumericType, types.StringType, types.BooleanType, types.BinaryType),
    *(types.DateType, types.TimestampType, types.TimestampNTZType, types.DayTimeIntervalType),
)


def select(dataframe: DataFrame, job: Job, reasons: bool) -> tuple[DataFrame, Task]:
    """The columns get plain names, since Spark reads meaning into dots and ignores case."""
    if not isinstance(dataframe, DataFrame):
        kind = type(dataframe)
        raise UserError(f"Expected a Spark DataFrame, not {kind.__module__}.{kind.__name__}.")
    order_by = listed(job.settings.order_by)
    if not (order_by or job.time_columns):
        raise UserError("Spark keeps no row order, so the job needs 'time' or 'order_by'.")
    plain = dataframe.toDF(*(f"_{place}" for place in range(len(dataframe.columns))))
    fields = [
        nested
        for place, field in enumerate(dataframe.schema)
        for nested in _fields(field.name, plain[place], field.dataType)
    ]
    available = [name for name, _, _ in fields]
    prepared = job.prepare(as_hinted(available, job.prepare().input_columns))
    places = locate([*prepared.input_columns, *order_by], available, "The DataFrame")
    aliases = {name: f"c{number}" for number, name in enumerate(places)}
    rows = plain.select(*(_tidied(prepared, name, *fields[places[name]][1:]) for name in places))
    rows = rows.toDF(*aliases.values())

    kinds = {name: rows.schema[alias].dataType for name, alias in aliases.items()}
    for name in (*listed(job.settings.key), *order_by):
        if not isinstance(kinds[name], _SORTABLE):
            raise UserError(
                f"The column '{name}' holds {kinds[name].simpleString()}, which has no order. "
                "'key' and 'order_by' need text, numbers or times."
            )
    texts = {name for name, kind in kinds.items() if isinstance(kind, types.StringType)}
    time = job.time_columns
    parsed = bool(len(time) > 1 or job.settings.time_format or texts.intersection(time))
    order = [
        INSTANT if parsed and name in time else aliases[name]
        for name in (*order_by, *time, *prepared.request.numbers, *prepared.request.keep)
        if isinstance(kinds[name], _SORTABLE)
    ]
    task = Task(prepared, aliases, rows.schema, tuple(dict.fromkeys(order)), reasons)
    task = _settled(task, rows, texts.intersection([*time, *prepared.request.numbers]))
    # Whatever is wrong with the columns' types shows now, and not later in an executor's log.
    task.read(without_rows(rows), task.converter())
    if parsed:
        timed = types.StructType([*rows.schema, types.StructField(INSTANT, types.LongType())])
        rows = rows.mapInArrow(task.with_instants, timed)
    return rows, task


def without_rows(rows: DataFrame) -> pa.Table:
    """The columns as a task will get them, even those of a stream."""
    nulls = (functions.lit(None).cast(field.dataType).alias(field.name) for field in rows.schema)
    return rows.sparkSession.range(0).select(*nulls).toArrow()


def _fields(
    name: str, column: Column, kind: types.DataType
) -> Iterator[tuple[str, Column, types.DataType]]:
    """A column, and each field nested in it under a dotted name."""
    yield name, column, kind
    for field in kind if isinstance(kind, types.StructType) else ():
        yield from _fields(f"{name}.{field.name}", column.getField(field.name), field.dataType)


def _tidied(prepared: PreparedJob, name: str, column: Column, kind: types.DataType) -> Column:
    """Text without a collation or padding, so that Spark and the bank agree on what is one key."""
    if not isinstance(kind, types.StringType | types.CharType | types.VarcharType):
        return column
    text = column.cast("string")
    is_label = name in prepared.job.key_columns + prepared.job.time_columns
    return functions.btrim(text, functions.lit(_SPACES)) if is_label else text


def _settled(task: Task, rows: DataFrame, texts: set[str]) -> Task:
    """Fix how text is read, so that a cell's meaning does not depend on which task gets it."""
    learned = {}
    if texts and not rows.isStreaming:
        learned = task.check_start(rows.limit(SAMPLE_ROWS).toArrow())
    settled = {"order": None} | learned
    settled["marks"] = dict.fromkeys(texts, learned.get("mark", ".")) | learned.get("marks", {})
    if texts.intersection(task.prepared.job.time_columns):
        settled.setdefault("kind", "number" if task.prepared.job.settings.time_unit else "date")
    return replace(task, settled=settled)
