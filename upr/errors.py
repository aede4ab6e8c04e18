"""The ways in which a command ends early. Each message is one line, and the command prints only that."""


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class Diverged(FloatingPointError):
    """Training reached a non-finite loss."""


class Stopped(KeyboardInterrupt):
    """Training saved and stopped on a signal."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal
