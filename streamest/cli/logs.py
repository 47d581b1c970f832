"""Notices and errors on stderr, as text or as JSON."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

log = logging.getLogger("streamest")

# Even in an address that is too mistyped to be known as one.
_PASSWORD = re.compile(r"(:/+[^\s:/@]*:)\S*@")


class _Stderr(logging.Handler):
    """Looks up stderr at each message, since a progress bar redirects it."""

    as_json = False

    def emit(self, record: logging.LogRecord) -> None:
        line = self._json(record) if self.as_json else self._text(record)
        line = _PASSWORD.sub(r"\1***@", line)
        print(f"{line}\n", end="", file=sys.stderr, flush=True)

    def _text(self, record: logging.LogRecord) -> str:
        return f"{'Error: ' * (record.levelno >= logging.ERROR)}{self.format(record)}"

    def _json(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": moment, "level": record.levelname.lower(), "message": self.format(record)}
        return json.dumps(entry | getattr(record, "figures", {}))


_handler = _Stderr()


def start() -> None:
    use_json(False)
    for package in ("streamest", "streamest_connectors"):
        logging.getLogger(package).handlers = [_handler]


def use_json(wanted: bool) -> None:
    _handler.as_json = wanted


def are_json() -> bool:
    return _handler.as_json
