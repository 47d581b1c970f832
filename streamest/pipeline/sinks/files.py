"""An output file, its rejects, and the checkpoint that ties them to the input."""

import itertools
import logging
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
from streamest.pipeline.sinks.encoding import (
    encode_events,
    encode_rejects,
    starts_with_columns,
    write_table,
)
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

log = logging.getLogger(__name__)

_RESTART = "Use --restart to replace it, or choose another output."


class FileOutput(Output):
    takes_smooth = True

    @property
    def files(self) -> list[Path]:
        """The output file, its rejects, its checkpoint folder, and any events."""
        own = [Path(self.name + ending) for ending in ("", ".rejects.jsonl", ".checkpoint")]
        return [*own, Path(self.events)] if self.events else own

    def with_events(self, place: str, folder: Path) -> Self:
        return self.with_events_file(place, folder)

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
        self._path, rejects, folder, *events = output.files
        self._format = output.format
        self._folder = CheckpointFolder(folder)
        staged = self._format == "parquet"
        self._output = AppendFile(self._folder.path / "parts" if staged else self._path)
        self._rejects = AppendFile(rejects)
        self._events = AppendFile(events[0]) if events else None
        self._files = [self._output, self._rejects, *filter(None, [self._events])]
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
            self._retire_old_file(manifest)
            self._check_files(manifest)
            return manifest
        # A manifest without positions was left by a run that died before its first commit.
        for path in (self._path, *(file.path for file in self._files[1:])):
            if path.exists() and not (restart or manifest):
                raise UserError(f"{path} exists, with no checkpoint to resume from. {_RESTART}")
        return Manifest(self.request.identity, self.request.columns)

    def _check_files(self, manifest: Manifest) -> None:
        if (events := self._events) and events.path.name != manifest.events_name:
            if events.path.exists():
                raise UserError(
                    f"{events.path} exists, and is not this job's. Choose another name."
                )
            manifest.events = Extent()
        for path, intact in (
            (self._output.path, self._output.holds(manifest.output)),
            (self._rejects.path, self._rejects.holds(manifest.rejects)),
            (events and events.path, not events or events.holds(manifest.events)),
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
        manifest, events = self._manifest, self._events
        has_new_events = events and events.path.name != manifest.events_name
        if events:
            events.path.parent.mkdir(parents=True, exist_ok=True)
            manifest.events_name = events.path.name
        if has_new_events or not manifest.positions:
            self._store_manifest(manifest)  # so that after a crash the files are known as ours
        if not manifest.positions:
            self._disposable = True
            self._path.unlink(missing_ok=True)
        for file, extent in zip(
            self._files, (manifest.output, manifest.rejects, manifest.events), strict=False
        ):
            file.cut_to(extent.length)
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
            if self._events:
                self._events.append(encode_events(rows.events))

    def write_state(self, checkpoint: Checkpoint) -> None:
        self._cut_back()
        if self._manifest.identity != self.request.identity:
            self._adopt_edited_job()
        self._folder.append_states(self._manifest, checkpoint)

    def _adopt_edited_job(self) -> None:
        """Nothing of it counts until this commit is published."""
        manifest, columns = self._manifest, self.request.output_columns
        if self._format != "parquet":
            manifest.retiring = bool(self._output.length) and not starts_with_columns(
                self._path, self._format, columns
            )
        elif self._output.length or manifest.parquet_rows:
            self._assemble()
            manifest.retiring = parquet.column_names(self._path) != columns
        manifest.parquet_mark = parquet.mark_of(manifest).decode()
        manifest.identity, manifest.columns = self.request.identity, self.request.columns

    def _retire_old_file(self, manifest: Manifest) -> None:
        """The second half of a change of columns. After a crash, the next run completes it."""
        if not manifest.retiring:
            return
        self._output.close()
        if self._path.exists():
            names = (self._path.with_stem(f"{self._path.stem}.{n}") for n in itertools.count(1))
            kept = self._path.rename(next(name for name in names if not name.exists()))
            sync_folder(self._path.parent)
            log.info("The columns have changed. The earlier rows are now in %s.", kept)
        manifest.retiring, manifest.output, manifest.parquet_rows = False, Extent(), 0
        self._store_manifest(manifest)
        self._output.cut_to(0)

    def _store_manifest(self, manifest: Manifest) -> None:
        self._folder.draft(manifest)
        self._folder.publish(manifest)

    def flush(self) -> None:
        for file in self._files:
            file.sync()
        self._folder.sync_states()
        for folder in {self._path.parent, self._files[-1].path.parent}:
            sync_folder(folder)

    def write_position(self, checkpoint: Checkpoint) -> None:
        manifest = self._manifest
        manifest.positions |= checkpoint.positions
        manifest.output, manifest.rejects = self._output.extent(), self._rejects.extent()
        if self._events:
            manifest.events = self._events.extent()
        self._folder.draft(manifest)

    def publish(self) -> None:
        self._disposable = False
        self._folder.publish(self._manifest)
        self._retire_old_file(self._manifest)

    def finish(self) -> None:
        if not self._touched and not self._manifest.positions:
            return
        self._cut_back()
        if self._format == "parquet":
            if self._output.length or self._manifest.parquet_rows:
                self._assemble()
        elif not self._output.length:
            self._path.touch()
        if self._events:
            self._events.path.touch()
        self.flush()
        self._finished = True

    def _assemble(self) -> None:
        # The new file begins with the rows of the old one, so the old manifest fits both.
        self._manifest.parquet_rows = parquet.assemble(self._path, self._output, self._manifest)
        self._manifest.output = Extent()
        self._store_manifest(self._manifest)
        self._output.cut_to(0)

    def close(self) -> None:
        self._folder.close()
        for file in self._files:
            file.close()
        # A run that never committed leaves no checkpoint, and if it failed, nothing at all.
        if self._disposable and not self._finished:
            for file in self._files:
                file.cut_to(0)
        if self._disposable or [path.name for path in self._folder.path.iterdir()] == ["lock"]:
            shutil.rmtree(self._folder.path, ignore_errors=True)
        self._lock.release()
