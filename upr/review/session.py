"""A review: the questions that a run has, the answers to them, and the model as those answers make it."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from upr import console, metrics
from upr.data import answers, joined
from upr.data.labels import NONE_OF_THE_ABOVE
from upr.errors import InputError
from upr.inference.trained import TrainedRun
from upr.kernel import questions
from upr.kernel import run as kernel_run
from upr.runs.describe import load_data
from upr.runs.folder import ANSWERS

ROUND = 10
_MOST_OF_POOL = 5000  # So that a round stays quick.
_SUSPECT = 0.2  # A label that a model finds less likely than this is asked about before any pool picture.
_SHOWN_CLASSES = 9
_PICTURE_SIDE = 480


class Question(NamedTuple):
    row: int
    path: str
    guess: str
    reason: str


class Session:
    """Every answer is on the disk before it counts here."""

    def __init__(self, trained: TrainedRun) -> None:
        if not trained.config.model.has_kernel_head:
            raise InputError(f"{trained.folder} has no kernel head, which a review needs; train with --config=photos.")
        settings = dataclasses.replace(
            trained.data, universum_limit=min(trained.data.universum_limit or _MOST_OF_POOL, _MOST_OF_POOL)
        )
        config = dataclasses.replace(trained.run.config, data=settings)
        data = load_data(config)
        table = kernel_run.table_of(trained.forward, data, cleans=config.prescription.cleans)
        self.labels = (*data.train.class_names, NONE_OF_THE_ABOVE)
        self.path = Path(settings.answers or trained.folder / ANSWERS)
        self._run = dataclasses.replace(trained.run, config=config, class_names=data.train.class_names)
        self._frame = data.frame.for_people(_PICTURE_SIDE)
        self._images = table.images
        self._pictures = joined.join(*(dataclasses.replace(source, loaded=None) for source in table.sources))
        self._earlier = answers.read(self.path, data.train.class_names) if self.path.exists() else {}
        self._passed = np.zeros(len(self._pictures), bool)  # Answered or skipped.
        self._history: list[tuple[Question, int, bool]] = []  # With the label before, and whether it was answered.
        self._first_figures: dict[str, Any] = {}
        self.queue: list[Question] = []
        self._refit()

    def _name(self, row: int) -> str:
        return answers.canonical(self._pictures.name(row))

    def _refit(self) -> None:
        self._fit = fit = kernel_run.solve(self._run, self._images)
        truth, best = self._images.labels[fit.held_out], fit.logits[fit.held_out].argmax(axis=1)
        self._figures = metrics.errors(truth, best, None, self.labels) | {"images": len(truth)}
        del self._figures["by_class"]
        self._first_figures = self._first_figures or self._figures

    def _question(self, row: int, reason: str) -> Question:
        fit = self._fit
        is_rejected = not self._images.sampled[row] and fit.score[row] < fit.threshold
        return Question(row, self._name(row), self.labels[-1 if is_rejected else fit.logits[row].argmax()], reason)

    def questions(self, count: int, *, most_suspects: int | None = None) -> list[Question]:
        """Labels that look wrong, then pool pictures, then further labels in the order of their doubt."""
        rows, likelihoods = questions.suspects(self._images, self._fit)
        is_open = np.array([not (self._passed[row] or self._name(row) in self._earlier) for row in rows], bool)
        rows, strong = rows[is_open], min(int(np.sum(likelihoods[is_open] < _SUSPECT)), most_suspects or count)
        from_pool = questions.most_informative(self._images, self._fit, count - strong, skipped=self._passed)

        def about_label(row: int, doubt: str) -> Question:
            return self._question(row, f"labeled {self.labels[self._images.labels[row]]}, {doubt}")

        return [
            *(about_label(row, "which looks mislabeled") for row in rows[:strong].tolist()),
            *(self._question(row, "stands for many doubtful pool pictures") for row in from_pool.tolist()),
            *(
                about_label(row, "among the least sure labels")
                for row in rows[strong : count - len(from_pool)].tolist()
            ),
        ]

    def next_round(self) -> None:
        if self._history:
            self._refit()
        self.queue = self.questions(ROUND, most_suspects=ROUND // 2)

    def answer(self, label: int | None) -> None:
        """Of the first question in the queue. None skips it."""
        question = self.queue[0]
        before = int(self._images.labels[question.row])
        if label is not None:
            answers.append(self.path, question.path, self.labels[label])
            self._images.labels[question.row] = label
        self._history.append((self.queue.pop(0), before, label is not None))
        self._passed[question.row] = True
        if not self.queue:
            self.next_round()

    def undo(self) -> None:
        if not self._history:
            return
        question, before, was_answered = self._history[-1]
        if was_answered:
            answers.append(self.path, question.path, "")
        self._history.pop()
        self._images.labels[question.row], self._passed[question.row] = before, False
        self.queue.insert(0, question)

    @property
    def answered(self) -> int:
        return sum(was_answered for _, _, was_answered in self._history)

    def picture(self, row: int) -> np.ndarray | None:
        return self._pictures.read(np.array([row]), self._frame).upright(0) if 0 <= row < len(self._pictures) else None

    def state(self) -> dict[str, Any]:
        """All that the page shows."""
        asked = None
        if self.queue:
            question = self.queue[0]
            likeliest = np.argsort(-self._fit.logits[question.row], kind="stable")[:_SHOWN_CLASSES]
            asked = {
                "row": question.row,
                "path": console.printable(question.path),
                "reason": console.printable(question.reason),
                "guess": self.labels.index(question.guess),
                "choices": sorted(likeliest.tolist()),
            }
        return {
            "labels": [console.printable(label) for label in self.labels],
            "question": asked,
            "left": len(self.queue),
            "answered": self.answered,
            "can_undo": bool(self._history),
            "figures": self._figures,
            "first_figures": self._first_figures,
        }
