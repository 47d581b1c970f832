"""The bytes of standard input, a named pipe or a serial port, as soon as they come."""

import contextlib
import logging
import os
import queue
import select
import sys
import threading
from pathlib import Path

from streamest_connectors.files.streams import Stream

log = logging.getLogger(__name__)

POLL_SECONDS = 0.05

_CHUNK_BYTES = 2**16
# Noise on a serial line becomes NUL, for which its line is rejected.
_NOISE = bytes(code for code in (*range(32), 127) if code not in b"\t\n\r")
_MARK_NOISE = bytes.maketrans(_NOISE, bytes(len(_NOISE)))


class PipeStream(Stream):
    is_live = True

    def __init__(self, path: Path | None) -> None:
        self._path = path
        # A port that became our controlling terminal would kill us when it is unplugged.
        flags = os.O_RDONLY | getattr(os, "O_NOCTTY", 0) | getattr(os, "O_BINARY", 0)
        self._descriptor = os.open(path, flags) if path else sys.stdin.fileno()
        self._on_close = contextlib.ExitStack()
        self._is_port = bool(path) and os.isatty(self._descriptor)
        if path:
            self._on_close.callback(os.close, self._descriptor)
        if self._is_port and sys.platform != "win32":
            self._set_raw_mode()
        self._chunks: queue.Queue[bytes] | None = None
        self._ended = self._in_line = False

    def read(self, size: int) -> bytes | None:
        received = bytearray()
        while not self._ended and len(received) < size:
            chunk = self._next_chunk(0 if received else POLL_SECONDS)
            if chunk is None:
                break
            self._ended = not chunk
            received += self._from_port(chunk) if self._is_port else chunk
        return bytes(received) if received or self._ended else None

    def close(self) -> None:
        self._on_close.close()

    def _next_chunk(self, timeout: float) -> bytes | None:
        if self._chunks is None:
            try:
                ready = select.select([self._descriptor], [], [], timeout)[0]
            except OSError:  # Windows can wait so only for a socket
                self._chunks = queue.Queue(32)
                threading.Thread(target=self._fill, args=[self._chunks], daemon=True).start()
            else:
                return self._wait_for_chunk() if ready else None
        with contextlib.suppress(queue.Empty):
            return self._chunks.get(timeout=timeout)
        return None

    def _fill(self, chunks: queue.Queue[bytes]) -> None:
        try:
            for chunk in iter(self._wait_for_chunk, b""):
                chunks.put(chunk)
        finally:
            chunks.put(b"")

    def _wait_for_chunk(self) -> bytes:
        try:
            return os.read(self._descriptor, _CHUNK_BYTES)
        except OSError:
            if not self._is_port:
                raise
            return b""

    def _from_port(self, chunk: bytes) -> bytes:
        if not chunk:
            log.warning("%s was disconnected.", self._path)
            return b"\0" if self._in_line else b""  # a line that was cut short is no row
        self._in_line = chunk[-1] not in b"\r\n"
        return chunk.translate(_MARK_NOISE)

    def _set_raw_mode(self) -> None:
        """No echo, editing or signals. Unlike `tty.setraw`, this keeps the bits and the parity."""
        import termios
        import tty

        def restore() -> None:
            with contextlib.suppress(termios.error):  # it may have been unplugged
                termios.tcsetattr(self._descriptor, termios.TCSANOW, before)

        before, mode = termios.tcgetattr(self._descriptor), termios.tcgetattr(self._descriptor)
        mode[tty.IFLAG] &= ~(termios.BRKINT | termios.ICRNL | termios.IXON | termios.IXOFF)
        mode[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.ISIG | termios.IEXTEN)
        mode[tty.CC][termios.VMIN], mode[tty.CC][termios.VTIME] = 1, 0
        termios.tcsetattr(self._descriptor, termios.TCSANOW, mode)
        self._on_close.callback(restore)
