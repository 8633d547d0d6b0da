"""Exceptions that end an analysis early."""


class Interruption(BaseException):
    """Base of the exceptions that must pass through `except Exception` in user code."""


class UnsupportedUpdate(Interruption):
    """The current method cannot analyse the update, for the reason in the message. A weaker method may."""


class SuspectedFault(UnsupportedUpdate):
    """The method found evidence of a fault, but no proof.

    A weaker method may fail the update, but not pass it.
    """


class IrreproducibleUpdate(UnsupportedUpdate):
    def __init__(self) -> None:
        super().__init__(
            "it gave different results for the same draws, so it keeps state between calls "
            "or has a source of randomness that could not be scripted"
        )


class CallBudgetExceeded(Interruption):
    """The record's `max_calls` has been reached."""


class UpdateTimeout(Interruption):
    """One call of the update exceeded `timeout`."""


class InvalidTarget(Exception):
    """The covariate model and likelihood do not define a distribution."""
