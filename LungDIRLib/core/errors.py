"""The exception that means "the input is at fault", and the options that it may name."""

from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple


class Option(NamedTuple):
    """An option that would settle an error, by its Python keyword, and the value that it needs if there is one."""

    name: str
    value: str | bool | None = None

    def __str__(self) -> str:
        return f"{self.name}=" + ("" if self.value is None else repr(self.value))


class Confidential(str):
    """A part of a message that identifies a patient. It is shown to the user, and never stored."""


class InputError(ValueError):
    """Input that cannot be used. The message names the input and the cause, and is meant for the user.

    It is made of text and of `Option`s, which the command line, Python and Slicer each put in their own words.

    >>> print(InputError("Say which scan it is on", Option("side", "fixed"), "."))
    Say which scan it is on (side='fixed').
    """

    @property
    def options(self) -> list[Option]:
        """The options that the message names."""
        return [part for part in self.args if isinstance(part, Option)]

    def worded(self, spell: Callable[[Option], str]) -> str:
        """The message, with each option as `spell` gives it. An option that is spelt as nothing is left out."""
        message = ""
        for are_options, parts in groupby(self.args, lambda part: isinstance(part, Option)):
            if not are_options:
                message += "".join(map(str, parts))
            elif words := ", ".join(filter(None, map(spell, parts))):
                message += f" ({words})"
        return message

    def without_identifiers(self) -> "InputError":
        """The same error without its `Confidential` parts."""
        return InputError(*("(withheld)" if isinstance(part, Confidential) else part for part in self.args))

    def for_storing(self) -> str:
        """The message without its `Confidential` parts."""
        return str(self.without_identifiers())

    def __str__(self) -> str:
        return self.worded(str)
