"""The training log, as JSON Lines and as TensorBoard events."""

import contextlib
import json
from pathlib import Path

import tensorboardX

from upr import files
from upr import mesh as meshes
from upr.training.run import LOG, TENSORBOARD

Record = dict[str, float]


class Log(contextlib.AbstractContextManager):
    """Goes on from `step`: what a killed run logged after its last checkpoint is dropped. Only the leader writes."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path, self._board = folder / LOG, None
        with files.stored(self._path):
            lines = (
                self._path.read_text().split("\n")[:-1] if step and self._path.exists() else []
            )  # The last may be cut.
            self.records: list[Record] = [record for record in map(json.loads, lines) if record["step"] <= step]
        if meshes.is_leader():
            with files.replacing(self._path) as temporary:
                temporary.write_text("".join(json.dumps(record) + "\n" for record in self.records))
            self._board = tensorboardX.FileWriter(str((folder / TENSORBOARD).resolve()))
            restart = tensorboardX.proto.event_pb2.SessionLog(status=tensorboardX.proto.event_pb2.SessionLog.START)
            self._board.add_event(tensorboardX.proto.event_pb2.Event(session_log=restart), step + 1)

    def write(self, record: Record) -> None:
        self.records.append(record)
        if self._board:
            with self._path.open("a") as file:
                file.write(json.dumps(record) + "\n")
            for name in record.keys() - {"step"}:
                self._board.add_summary(tensorboardX.summary.scalar(name, record[name]), record["step"])

    def __exit__(self, *_: object) -> None:
        if self._board:
            self._board.close()
