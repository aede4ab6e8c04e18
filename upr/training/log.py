"""The training log, as JSON Lines and as TensorBoard events."""

import contextlib
import json
import time
from pathlib import Path

from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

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
            # TensorBoard's usual writer has a thread, which dies on a full disk and leaves the caller waiting.
            self._board = RecordWriter((folder / TENSORBOARD / f"events.out.tfevents.{time.time():.6f}").open("xb"))
            restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
            for fields in ({"file_version": "brain.Event:2"}, {"step": step + 1, "session_log": restart}):
                self._board.write(event_pb2.Event(wall_time=time.time(), **fields).SerializeToString())

    def write(self, record: Record) -> None:
        self.records.append(record)
        if self._board:
            with self._path.open("a") as file:
                file.write(json.dumps(record) + "\n")
            event = event_pb2.Event(wall_time=time.time(), step=int(record["step"]))
            for name in record.keys() - {"step"}:
                event.summary.value.add(tag=name, simple_value=record[name])
            self._board.write(event.SerializeToString())
            self._board.flush()

    def __exit__(self, *_: object) -> None:
        if self._board:
            self._board.close()
