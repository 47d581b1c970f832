"""Topics to publish to. A template, such as tracks/{id}, takes parts from a row's columns."""

import re
from collections.abc import Sequence

import polars as pl
from paho.mqtt.client import topic_matches_sub

from streamest_connectors.errors import UserError, suggestion
from streamest_connectors.mqtt.decoding import TOPIC

_FIELD = re.compile(r"\{([^{}]+)\}")
# Wildcards, and what a broker closes the connection for: control codes and noncharacters.
_NONCHARACTERS = "".join(chr(plane << 16 | low) for plane in range(17) for low in (0xFFFE, 0xFFFF))
_UNFIT = re.compile(f"[%+#\\x00-\\x1f\\x7f-\\x9f\\ufdd0-\\ufdef{_NONCHARACTERS}]")
_LONGEST_PART = 128  # in characters. Brokers limit a topic's length and its depth.
_SIMULATED_LEVELS = 8


def check_template(template: str, key: str) -> None:
    if re.search(r"[+#{}]", _FIELD.sub("", template)) or not template.split("{")[0].strip("/"):
        raise UserError(
            f"{key}: a topic to publish to starts with a name, and has no + or #. "
            "For a topic for each sensor, name a column, as in tracks/{id}."
        )


def check_fields(template: str, columns: Sequence[str]) -> None:
    for name in _FIELD.findall(template):
        if name not in columns:
            raise UserError(
                f"The topic {template!r} names {name!r}, which is not a column of its messages. "
                + suggestion(name, columns)
            )


def filled(template: str, table: pl.DataFrame) -> list[str]:
    """
    >>> filled("tracks/{id}", pl.DataFrame({"id": ["a", "hall/pump #2"]}))
    ['tracks/a', 'tracks/hall/pump %232']
    """
    check_fields(template, table.columns)
    pieces = []
    for index, text in enumerate(_FIELD.split(template)):
        if index % 2:
            pieces.append(list(map(_escaped, table[text].cast(pl.String).fill_null("").to_list())))
        else:
            pieces.append([text] * table.height)
    return list(map("".join, zip(*pieces, strict=True)))


def _escaped(text: str) -> str:
    return _UNFIT.sub(lambda it: "%" + it[0].encode().hex("%").upper(), text[:_LONGEST_PART])


def may_match(topic_filter: str, template: str) -> bool:
    """
    >>> may_match("plant/#", "plant/out/{id}"), may_match("plant/+/raw", "plant/{id}/smooth")
    (True, False)
    """
    levels = _FIELD.sub("+", template).split("/")
    for index, wanted in enumerate(topic_filter.split("/")[: len(levels)]):
        if "+" in levels[index]:  # a column may hold anything
            levels[index] = wanted.strip("+#")
    return topic_matches_sub(topic_filter, "/".join(levels))


def feed_template(topic_filter: str, columns: Sequence[str]) -> str:
    """Topics under the filter, from which a job would read those of the columns that name them.

    >>> feed_template("plant/+/#", ["mqtt.topic.3", "value"])
    'plant/simulated/simulated/{mqtt.topic.3}'
    """
    levels = topic_filter.split("/")
    if levels[-1] == "#":
        named = [n + 1 for n in range(_SIMULATED_LEVELS) if f"{TOPIC}.{n}" in columns]
        levels[-1:] = ["+"] * max(1, max(named, default=0) - len(levels) + 1)
    for index in [index for index, level in enumerate(levels) if level == "+"]:
        names = (f"{TOPIC}.{index}", f"{TOPIC}.{index - len(levels)}", TOPIC)
        levels[index] = next((f"{{{it}}}" for it in names if it in columns), "simulated")
    return "/".join(levels)
