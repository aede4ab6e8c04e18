"""The ways in which a command ends early. Each message is one line, and the command prints only that."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class Busy(InputError):
    """Another process holds the folder."""


class Diverged(FloatingPointError):
    """Training reached a non-finite loss."""


class Stopped(KeyboardInterrupt):
    """Training saved and stopped on a signal."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def explained(error: Exception) -> str | None:
    """The line for a failure that a user can mend. None for any other, which is a fault of the program."""
    if isinstance(error, InputError | Diverged):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}; check the path, its permissions and the free space."
    exhausted = isinstance(error, RuntimeError) and (
        "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)
    )
    if exhausted or isinstance(error, MemoryError):
        return "There is not enough memory; lower model.width, train.batch_size or data.resident_gib."
    return None
