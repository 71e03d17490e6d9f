"""The exceptions that mean "the input is at fault"."""


class InputError(ValueError):
    """Input that cannot be used. The message names the input and the cause, and is meant for the user."""


class ConsentError(InputError):
    """A refusal that the user may overrule. `consent` is the keyword, and the field of `Consent`, that does so."""

    def __init__(self, message: str, consent: str) -> None:
        super().__init__(message, consent)  # both, so that it can be pickled
        self.message, self.consent = message, consent

    def __str__(self) -> str:
        return self.message
