"""The points of a GPX file. A reject's `line` is its point's number, plus one."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from streamest_connectors.errors import UserError, missing_extra
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.base import Reader
from streamest_connectors.files.readers.documents import read_document, reader_of
from streamest_connectors.limits import MAX_COLUMNS

# The columns under GPX's own names, and gpxpy's for them.
_FIELDS = {
    **{"lat": "latitude", "lon": "longitude", "ele": "elevation", "speed": "speed"},
    **{"course": "course", "hdop": "horizontal_dilution", "sat": "satellites"},
}


def try_open(path: Path, start: bytes, options: InputOptions, block_bytes: int) -> Reader | None:
    opening = start.decode(options.encoding or "utf-8", "replace")
    if not (re.match(r"\ufeff?\s*<", opening) and re.search(r"<gpx[\s>]", opening)):
        return None
    try:
        import gpxpy
    except ImportError:
        raise missing_extra(f"{path} is a GPX file", "gps") from None
    text = read_document(path, options).lstrip()
    if "<!ENTITY" in text:
        raise UserError(f"{path} declares XML entities, which GPX has no use for. Remove them.")
    try:
        points = list(_points(gpxpy.parse(text)))
    except (gpxpy.gpx.GPXException, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid GPX: {error}.") from None
    if not points:
        raise UserError(f"{path} holds no points of a track.")
    names = list(dict.fromkeys(name for point in points for name in point))[: MAX_COLUMNS // 100]
    table = pl.DataFrame(points, dict.fromkeys(names, pl.String))
    return reader_of(table.write_csv().encode(), path, options, block_bytes)


def _points(gpx: Any) -> Iterator[dict[str, str]]:
    """Those of the tracks, or else of the routes, or else the waypoints."""
    tracks = [[it for part in track.segments for it in part.points] for track in gpx.tracks]
    for number, points in enumerate(tracks or [it.points for it in gpx.routes] or [gpx.waypoints]):
        for point in points:
            cells = {"track": number + 1, "time": point.time and point.time.isoformat()}
            cells |= {name: getattr(point, field, None) for name, field in _FIELDS.items()}
            for element in (leaf for it in point.extensions for leaf in it.iter() if not len(leaf)):
                name = str(element.tag).rpartition("}")[2]
                if cells.get(name) is None:
                    cells[name] = " ".join((element.text or "").split())
            yield {name: str(cell) for name, cell in cells.items() if cell is not None}
