"""Writes one stage's metrics as lines of `metrics.jsonl` and as TensorBoard events, and reads the lines back."""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hoi_jax.errors import InputError
from hoi_jax.io.storage import StoragePath, read_text_file, write_file


def read_metrics_log(path: StoragePath) -> list[dict[str, Any]]:
    """Parses a metrics log, ignoring a last line that a killed or running job has not completed.

    Args:
        path: A `metrics.jsonl` file. It need not exist.

    Returns:
        A row for each epoch, with `fold`, `stage`, `epoch`, `step` and the metrics.

    Raises:
        InputError: If a complete line is not JSON.
    """
    lines = read_text_file(path).split("\n")[:-1] if path.exists() else []
    try:
        return [json.loads(line) for line in lines if line.strip()]
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is corrupt: {error.msg} in {error.doc[:60]!r}.") from None


class StageLog:
    """The log of one stage of one fold, on a local disk. All stages share the `metrics.jsonl` file."""

    def __init__(self, metrics_path: Path, event_directory: Path, fold: str, stage: str) -> None:
        self._metrics_path, self._event_directory = metrics_path, event_directory
        self._stage_fields = {"fold": fold, "stage": stage}

    def open(self, step: int) -> None:
        """Opens the log for writing.

        Args:
            step: The step that training continues from. An interrupted run's entries after it are discarded.
        """
        # This import loads PyTorch if it is installed, so only training pays for it.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog

        if self._metrics_path.exists():
            write_file(self._metrics_path, self._read_truncated(self._metrics_path, step))
        self._event_directory.mkdir(parents=True, exist_ok=True)
        # `SummaryWriter` writes from a thread: its `flush` does not wait, and a full disk blocks it forever.
        self._writer = EventsWriter(str(self._event_directory.absolute() / "events"), f".{step:09}")
        self._writer.write_event(Event(step=step + 1, session_log=SessionLog(status=SessionLog.START)))

    def write_epoch(self, epoch: int, step: int, metrics: Mapping[str, float]) -> None:
        """Appends one epoch's metrics.

        Args:
            epoch: The epoch number, from 1.
            step: The number of completed steps.
            metrics: The values by name.
        """
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.proto.summary_pb2 import Summary

        with self._metrics_path.open("a", encoding="utf-8") as file:
            print(json.dumps({**self._stage_fields, "epoch": epoch, "step": step, **metrics}), file=file)
        values = [Summary.Value(tag=name.replace("@", "_at_"), simple_value=value) for name, value in metrics.items()]
        self._writer.write_event(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))
        self._writer.flush()

    def flush(self) -> None:
        """Writes buffered metrics. Call it before saving a checkpoint, so that the log covers every saved step."""
        self._writer.flush()

    def close(self) -> None:
        """Closes the event file."""
        self._writer.close()

    def _read_truncated(self, path: StoragePath, step: int) -> bytes:
        """Returns the content of `path` without this stage's rows after `step`."""
        rows = [
            row
            for row in read_metrics_log(path)
            if not (self._stage_fields.items() <= row.items() and row["step"] > step)
        ]
        return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


class RemoteStageLog(StageLog):
    """A log on object storage, which cannot append to a file. It is buffered locally, and `flush` uploads it.

    `check_lock` runs before each upload, and raises if another process has taken over the work directory.
    """

    def __init__(
        self, metrics_url: StoragePath, event_url: StoragePath, fold: str, stage: str, check_lock: Callable[[], None]
    ) -> None:
        super().__init__(Path(), Path(), fold, stage)
        self._metrics_url, self._event_url, self._check_lock = metrics_url, event_url, check_lock

    def open(self, step: int) -> None:
        self._first_step, self._buffer_directory = step, Path(tempfile.mkdtemp(prefix="hoi-jax-"))
        self._metrics_path = self._buffer_directory / "metrics.jsonl"
        self._event_directory = self._buffer_directory / "events"
        self._metrics_path.touch()
        super().open(step)

    def flush(self) -> None:
        super().flush()
        self._check_lock()
        earlier_rows = self._read_truncated(self._metrics_url, self._first_step)
        write_file(self._metrics_url, earlier_rows + self._metrics_path.read_bytes())
        for path in self._event_directory.iterdir():
            write_file(self._event_url / path.name, path.read_bytes())

    def close(self) -> None:
        super().close()
        shutil.rmtree(self._buffer_directory)
