"""The training log, as JSON Lines and as TensorBoard events."""

import contextlib
import json
import time
from pathlib import Path

from tensorboardX import event_file_writer
from tensorboardX.proto import event_pb2

from upr import distributed, files
from upr.runs.folder import LOG, TENSORBOARD

type Record = dict[str, float]


class Log(contextlib.AbstractContextManager):
    """Goes on from `step`: what a killed run logged after its last checkpoint is dropped. Only the leader writes."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path, self._board = folder / LOG, None
        with files.stored(self._path):
            text = self._path.read_text() if step and self._path.exists() else ""
            lines = text.split("\n")[:-1]  # The last may be cut short.
            self.records: list[Record] = [record for record in map(json.loads, lines) if record["step"] <= step]
        if distributed.is_leader():
            with files.replacing(self._path) as temporary:
                temporary.write_text("".join(json.dumps(record) + "\n" for record in self.records))
            (folder / TENSORBOARD).mkdir(exist_ok=True)
            # tensorboardX's usual writer has a thread, which dies on a full disk and leaves the caller waiting.
            self._board = event_file_writer.EventsWriter(str((folder / TENSORBOARD).resolve() / "events"))
            restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
            self._board.write_event(event_pb2.Event(wall_time=time.time(), step=step + 1, session_log=restart))

    def write(self, record: Record) -> None:
        self.records.append(record)
        if self._board:
            with self._path.open("a") as file:
                file.write(json.dumps(record) + "\n")
            event = event_pb2.Event(wall_time=time.time(), step=int(record["step"]))
            for name in record.keys() - {"step"}:
                event.summary.value.add(tag=name, simple_value=record[name])
            self._board.write_event(event)
            self._board.flush()

    def __exit__(self, *_: object) -> None:
        if self._board:
            self._board.close()
