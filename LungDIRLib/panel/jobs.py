"""Starting a job from a button: its progress, its cancelling, and the questions that it may raise."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from ..errors import InputError
from ..progress import Progress
from ..radiotherapy.passage import Consent
from ..scene import packages
from ..scene.running import ConsentNeeded
from ..scene.steps import Steps
from ..worker.client import WorkerError
from .runner import Runner

Make = Callable[[Consent, Progress], Steps[Any]]


class Jobs:
    """What the panel's controls share. There is one worker, and so one job at a time."""

    def __init__(self, install: Callable[[], None], starting: Callable[[], None], changed: Callable[[], None]) -> None:
        self.runner, self.install, self.starting, self.changed = Runner(), install, starting, changed
        self.owner: JobControl | None = None
        self.installing = False

    @property
    def busy(self) -> bool:
        return self.runner.running or self.installing


class JobControl:
    """A progress bar, its Cancel button and the line below them."""

    def __init__(self, ui: Any, jobs: Jobs) -> None:
        self._ui, self._jobs, self.message = ui, jobs, ""
        ui.cancelButton.connect("clicked()", self._cancel)

    def start(self, make: Make, finished: Callable[[Any], None], consent: Consent = Consent()) -> None:
        """What the user then allows holds for this one run."""

        def succeeded(value: Any) -> None:
            self.message = ""
            finished(value)
            self._jobs.changed()

        def failed(error: Exception) -> None:
            if isinstance(error, packages.MissingPackages):
                if self._install():
                    self.start(make, finished, consent)
            elif not isinstance(error, ConsentNeeded):
                self.fail(error)
            elif _overruled(error):
                self.start(make, finished, replace(consent, **{error.field: True}))
            else:
                self.fail(InputError(error.question))

        self._jobs.starting()
        self._jobs.owner = self
        self._progress(_("Starting"), 0)
        self._jobs.runner.start(make(consent, self._progress), succeeded, failed)
        self._jobs.changed()

    def show(self, hint: str = "") -> None:
        ui = self._ui
        ui.progressRow.visible = self._jobs.runner.running and self._jobs.owner is self
        ui.statusLabel.text = "\n".join(filter(None, [self.message, hint]))
        ui.statusLabel.visible = bool(ui.statusLabel.text)

    def fail(self, error: Exception) -> None:
        if not isinstance(error, InputError):
            logging.error("".join(traceback.format_exception(error)))  # as text, which holds on to no scans
        self.message = _("Stopped: {reason}").format(reason=error)
        self._jobs.changed()

    def warm_up(self) -> None:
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


def _overruled(refusal: ConsentNeeded) -> bool:
    question = _("{cause}\n\nGo on? It will be recorded.").format(cause=refusal.question)
    return bool(slicer.util.confirmYesNoDisplay(question, textFormat=qt.Qt.PlainText))
