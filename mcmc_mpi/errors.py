"""The errors that users see, each with the exit status of the command line."""

from typing import Any


class RunError(RuntimeError):
    """The run failed, for example on a full disk."""

    status = 1


class ModelError(RunError):
    """The user's model raised an exception, crashed or returned something unusable."""


class InputError(ValueError):
    """Bad usage or input. The message names the cause."""

    status = 2


class Interrupted(Exception):
    """The run stopped early and was saved. On rank 0, `result` holds what it has so far."""

    status = 75

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


OUR_ERRORS = (InputError, RunError, Interrupted)
