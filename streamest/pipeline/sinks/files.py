"""An output file, its rejects, and the checkpoint that ties them to the input."""

import itertools
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self

import msgspec
import polars as pl
from filelock import FileLock, Timeout

from streamest.errors import UserError
from streamest.pipeline.rows import OutputRows
from streamest.pipeline.sinks import parquet
from streamest.pipeline.sinks.base import Output, Sink, SinkRequest
from streamest.pipeline.sinks.encoding import encode_rejects, write_table
from streamest.pipeline.state.checkpoints import (
    AppendFile,
    CheckpointFolder,
    Extent,
    Manifest,
    sync_folder,
)
from streamest.pipeline.state.progress import Checkpoint, Stored
from streamest_connectors.base import local_path
from streamest_connectors.batch import Request
from streamest_connectors.files.writing import format_of

_RESTART = "Use --restart to replace it, or choose another output."


class FileOutput(Output):
    takes_smooth = True

    @property
    def files(self) -> list[Path]:
        """The output file, its rejects and its checkpoint folder."""
        return [Path(self.name + ending) for ending in ("", ".rejects.jsonl", ".checkpoint")]

    def checked(self, folder: Path) -> Self:
        path = local_path(self.name, folder)
        settled = {"path": path, "format": self.format or format_of(path)}
        return replace(self, options=msgspec.structs.replace(self.options, **settled))

    def open(self, request: SinkRequest) -> Sink:
        return FileSink(self, request)

    def read_state(self) -> Iterator[Stored]:
        folder = CheckpointFolder(self.files[2])
        while (manifest := folder.read_manifest()) and manifest.positions:
            parts = folder.read_states(manifest)
            try:
                first = list(itertools.islice(parts, 1))  # once open, the log stays readable
            except (UserError, FileNotFoundError):
                if folder.read_manifest() == manifest:  # or else a running job began a new log
                    raise
            else:
                place = str(folder.path)
                yield Stored(
                    manifest.identity, manifest.columns, place, itertools.chain(first, parts)
                )
                return

    def write_feed(
        self, frames: Iterable[pl.DataFrame], request: Request, partitions: int | None
    ) -> None:
        self.files[0].parent.mkdir(parents=True, exist_ok=True)
        with self.files[0].open("wb") as file:
            if self.format == "parquet":
                return parquet.write_tables(file, (frame.to_arrow() for frame in frames))
            for index, frame in enumerate(frames):
                write_table(file, frame, self.format, first=not index)
                file.flush()


class FileSink(Sink):
    """Rows are appended at once. What lies beyond the manifest's lengths is cut off on resuming."""

    commit_interval = 1.0
    keeps_a_log = True

    def __init__(self, output: FileOutput, request: SinkRequest) -> None:
        super().__init__(request)
        self._path, rejects, folder = output.files
        self._format = output.format
        self._folder = CheckpointFolder(folder)
        staged = self._format == "parquet"
        self._output = AppendFile(self._folder.path / "parts" if staged else self._path)
        self._rejects = AppendFile(rejects)
        self.rejects_place = str(self._rejects.path)
        self._touched = self._disposable = self._finished = False
        self._lock = self._take_lock()
        try:
            self._manifest = self._open()
        except BaseException:
            self.close()
            raise

    def _take_lock(self) -> FileLock:
        if self._path.exists() and not self._path.is_file():
            raise UserError(f'The output {self._path} is not a regular file. For a pipe, use "-".')
        self._folder.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._folder.path / "lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(f"Another process is already writing {self._path}.") from None
        return lock

    def _open(self) -> Manifest:
        restart = self.request.restart
        manifest = None if restart else self._folder.read_manifest()
        if manifest and manifest.positions:
            if not self.request.may_append:
                raise UserError(f"{self._path} exists, and this run cannot add to it. {_RESTART}")
            self._check_files(manifest)
            return manifest
        # A manifest without positions was left by a run that died before its first commit.
        for path in (self._path, self._rejects.path):
            if path.exists() and not (restart or manifest):
                raise UserError(f"{path} exists, with no checkpoint to resume from. {_RESTART}")
        return Manifest(self.request.identity, self.request.columns)

    def _check_files(self, manifest: Manifest) -> None:
        for path, intact in (
            (self._output.path, self._output.holds(manifest.output)),
            (self._rejects.path, self._rejects.holds(manifest.rejects)),
            (self._path, self._format != "parquet" or parquet.holds(self._path, manifest)),
        ):
            if not intact:
                raise UserError(
                    f"{path} has been changed or removed since the last run, so the job cannot "
                    "resume. Put it back, or use --restart to start afresh."
                )

    def stored(self) -> Iterator[Stored]:
        if (manifest := self._manifest).positions:
            parts = self._folder.read_states(manifest)
            yield Stored(manifest.identity, manifest.columns, str(self._folder.path), parts)

    def _cut_back(self) -> None:
        """Put off until the input has been read, so that a refused run changes nothing."""
        if self._touched:
            return
        if not self._manifest.positions:
            self._folder.draft(self._manifest)
            self._folder.publish(self._manifest)
            self._disposable = True
            self._path.unlink(missing_ok=True)
        self._output.cut_to(self._manifest.output.length)
        self._rejects.cut_to(self._manifest.rejects.length)
        self._touched = True

    def write(self, batches: list[OutputRows]) -> None:
        for rows in batches:
            self._cut_back()
            if self._format == "parquet":
                parquet.stage(self._output, rows.table)
            else:
                with self._output.appending() as file:
                    write_table(file, rows.table, self._format, first=not self._output.length)
            self._rejects.append(encode_rejects(rows.rejects))

    def write_state(self, checkpoint: Checkpoint) -> None:
        self._folder.append_states(self._manifest, checkpoint)

    def flush(self) -> None:
        self._output.sync()
        self._rejects.sync()
        self._folder.sync_states()
        sync_folder(self._path.parent)

    def write_position(self, checkpoint: Checkpoint) -> None:
        manifest = self._manifest
        manifest.positions |= checkpoint.positions
        manifest.output, manifest.rejects = self._output.extent(), self._rejects.extent()
        self._folder.draft(manifest)

    def publish(self) -> None:
        self._disposable = False
        self._folder.publish(self._manifest)

    def finish(self) -> None:
        if not self._touched and not self._manifest.positions:
            return
        self._cut_back()
        if self._format == "parquet":
            self._assemble()
        elif not self._output.length:
            self._path.touch()
        self.flush()
        self._finished = True

    def _assemble(self) -> None:
        # The new file begins with the rows of the old one, so the old manifest fits both.
        self._manifest.parquet_rows = parquet.assemble(self._path, self._output, self._manifest)
        self._manifest.output = Extent()
        self._folder.draft(self._manifest)
        self._folder.publish(self._manifest)
        self._output.cut_to(0)

    def close(self) -> None:
        for file in (self._output, self._rejects, self._folder):
            file.close()
        # A run that never committed leaves no checkpoint, and if it failed, nothing at all.
        if self._disposable and not self._finished:
            self._output.cut_to(0)
            self._rejects.cut_to(0)
        if self._disposable or [path.name for path in self._folder.path.iterdir()] == ["lock"]:
            shutil.rmtree(self._folder.path, ignore_errors=True)
        self._lock.release()
