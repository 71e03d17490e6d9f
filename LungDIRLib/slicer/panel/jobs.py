"""Starting a job from a button: its progress, its cancelling, and the questions that it may raise."""

import logging
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from ...core import InputError, Overrides
from ..steps import Steps
from ..worker import packages
from ..worker.client import WorkerError

Make = Callable[..., Steps[Any]]
"""A job that still lacks its `progress`, and its `overrides` if it takes any."""
_TURN_S = 0.015


class Jobs:
    """What the panel's controls share. There is one worker, and so one job at a time."""

    def __init__(self, install: Callable[[], None], changed: Callable[[], None]) -> None:
        self.runner, self.install, self.changed = Runner(), install, changed
        self.owner: JobControl | None = None
        self.installing = False

    @property
    def busy(self) -> bool:
        """Whether a job or an installation is running."""
        return self.runner.running or self.installing


class JobControl:
    """A progress bar, its Cancel button and the line below them."""

    def __init__(self, ui: Any, jobs: Jobs) -> None:
        self._ui, self._jobs, self.message = ui, jobs, ""
        ui.cancelButton.connect("clicked()", self._cancel)

    def start(self, make: Make, finished: Callable[[Any], None], overrides: Overrides | None = Overrides()) -> None:
        """Run a job. What the user then allows holds for this one run; None is for a job that asks nothing."""

        def succeeded(value: Any) -> None:
            self.message = ""
            finished(value)
            self._jobs.changed()

        def failed(error: Exception) -> None:
            if isinstance(error, packages.MissingPackages):
                if self._install():
                    self.start(make, finished, overrides)
            elif overrides and (allowed := _overridden(error, overrides)):
                self.start(make, finished, allowed)
            else:
                self.fail(error)

        self._jobs.owner = self
        self._progress(_("Starting"), 0)
        self._jobs.runner.start(
            make(progress=self._progress, **({"overrides": overrides} if overrides else {})), succeeded, failed
        )
        self._jobs.changed()

    def show(self, hint: str = "") -> None:
        """Show the progress bar while its job runs, and the message with a hint."""
        ui = self._ui
        ui.progressRow.visible = self._jobs.runner.running and self._jobs.owner is self
        ui.statusLabel.text = "\n".join(filter(None, [self.message, hint]))
        ui.statusLabel.visible = bool(ui.statusLabel.text)

    def fail(self, error: Exception) -> None:
        """Show why a job stopped."""
        if not isinstance(error, InputError | packages.NotInstalled):
            # As text, which holds on to no scans, and without the message, which may name a patient's files.
            logging.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        self.message = _("Stopped: {reason}").format(reason=_plain(error))
        self._jobs.changed()

    def warm_up(self) -> None:
        """Start the worker, so that the first job need not wait for it."""
        if packages.packages_are_ready():
            try:
                packages.shared_worker().warm_up()
            except WorkerError as error:
                self.fail(error)

    def _install(self) -> bool:
        wanted = ["PyTorch"] * packages.torch_is_missing() + packages.missing_private_packages()
        wanted += packages.missing_writing_packages()
        question = _(
            "LungDIR needs {packages}. Download and install now?\n\n"
            "PyTorch comes through the PyTorch extension, and can take several gigabytes and minutes. "
            "The rest goes into a folder of LungDIR's own."
        )
        self.message = _("Nothing was installed, and LungDIR cannot do this without it.")
        try:
            if not slicer.util.confirmOkCancelDisplay(question.format(packages=", ".join(wanted))):
                return False
            self._jobs.installing, self.message = True, _("Installing")  # pip processes events while it runs
            self._jobs.changed()
            self._jobs.install()
            packages.require_packages(for_writing=True)
            return True
        except Exception as error:
            self.fail(error)
            return False
        finally:
            self._jobs.installing = False
            self._jobs.changed()

    def _progress(self, stage: str, done: float) -> None:
        self._ui.progressBar.value = round(100 * done)
        self._ui.statusLabel.text = self.message = stage

    def _cancel(self) -> None:
        self._jobs.runner.cancel()
        self.message = _("Cancelled.")
        self._jobs.changed()
        self.warm_up()


def _overridden(error: Exception, overrides: Overrides) -> Overrides | None:
    """Ask about a refusal that the user may override."""
    names = (
        [each.name for each in error.options if each.name in vars(overrides)] if isinstance(error, InputError) else []
    )
    question = _("{cause}\n\nGo on? It will be recorded.").format(cause=_plain(error))
    if names and _ask(question):
        return replace(overrides, **{names[0]: True})
    return None


def _ask(question: str) -> bool:
    """Slicer's own confirmations take Enter for Yes, and write the question, with any patient IDs, to the log."""
    box = qt.QMessageBox(slicer.util.mainWindow())
    box.windowTitle, box.textFormat, box.text, box.icon = "LungDIR", qt.Qt.PlainText, question, qt.QMessageBox.Warning
    box.standardButtons = qt.QMessageBox.Yes | qt.QMessageBox.No
    box.setDefaultButton(qt.QMessageBox.No)
    answer = box.exec_()
    box.deleteLater()
    return bool(answer == qt.QMessageBox.Yes)


def _plain(error: Exception) -> str:
    """The panel has no keywords to name."""
    return error.worded(lambda option: "") if isinstance(error, InputError) else str(error)


class Runner:
    """Runs one piece of work at a time."""

    def __init__(self) -> None:
        self._work: tuple[Steps[Any], Callable[[Any], None], Callable[[Exception], None]] | None = None
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)  # so that a step which processes events is not entered again
        self._timer.connect("timeout()", self._take_turn)

    @property
    def running(self) -> bool:
        """Whether there is work."""
        return self._work is not None

    def start(self, steps: Steps[Any], finished: Callable[[Any], None], failed: Callable[[Exception], None]) -> None:
        """Run steps in place of any others, and call back when they end."""
        self.cancel()
        self._work = steps, finished, failed
        self._timer.start(0)

    def cancel(self) -> None:
        """Stop the work, without calling back."""
        work, self._work = self._work, None
        if work:
            work[0].close()

    def _take_turn(self) -> None:
        if self._work is None:
            return
        (steps, finished, failed), deadline = self._work, time.perf_counter() + _TURN_S
        try:
            while time.perf_counter() < deadline:
                next(steps)
        except StopIteration as end:
            self._work = None
            finished(end.value)
        except Exception as error:
            self._work = None
            failed(error)
        else:
            self._timer.start(0)
