"""Whether a result passed its own checks, and why not."""

from dataclasses import dataclass

from .findings import Finding, findings_text


@dataclass(frozen=True)
class Check:
    """One measured figure, with the limit that it must keep."""

    name: str
    value: float
    problem: str
    """What a failure means, for the user."""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def passed(self) -> bool:
        """Whether the value keeps its limit. One that could not be measured is NaN, and fails."""
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self) -> str:
        limit = f"at most {self.at_most:g}" if self.at_least is None else f"at least {self.at_least:g}"
        return f"{self.problem} ({self.name} is {self.value:.3g}, and must be {limit})"


@dataclass(frozen=True)
class Verdict:
    """The outcome of a result's quality checks, with its findings."""

    checks: tuple[Check, ...]
    scope: str = "the whole thorax"
    """What the method registers, and so what was checked."""
    findings: tuple[Finding, ...] = ()
    """The local doubts, which fail nothing."""

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return not self.failures

    @property
    def failures(self) -> list[Check]:
        """The checks that failed."""
        return [check for check in self.checks if not check.passed]

    @property
    def figures(self) -> dict[str, float]:
        """The value of each check, by its name."""
        return {check.name: check.value for check in self.checks}

    def __str__(self) -> str:
        outcome = verdict_text(len(self.checks), self.scope, [str(check) for check in self.failures])
        return "\n".join([outcome, *findings_text([each.summary() for each in self.findings])])


def verdict_text(count: int, scope: str, failures: list[str]) -> str:
    """Word a verdict for the user: that all checks passed, or why it failed."""
    if not failures:
        return f"Passed all {count} quality checks, for {scope}."
    return "\n".join(["FAILED its quality checks. Do not use this result.", *(f"- {cause}" for cause in failures)])
