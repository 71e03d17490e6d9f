"""A strict `qt` module with PythonQt's manners, over real PySide6 objects.

Properties are attributes and hide their getters, unknown attributes cannot be set, and a signal's signature must exist.
On Slicer's and CTK's widgets only properties and the methods in their `PUBLIC` can be reached.
"""

import inspect
import os
import types

os.environ["QT_QPA_PLATFORM"] = "offscreen"

from PySide6 import QtCore, QtGui, QtTest, QtWidgets

from . import widgets


def _report(kind, context, message):
    # The offscreen platform says the first at every change of layout. The second is CTK's choice of files or folders.
    if "propagateSizeHints" not in message and "property filters" not in message:
        print(message)


QtCore.qInstallMessageHandler(_report)
application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
application.setStyle("Fusion")


def wrap(value):
    if isinstance(value, list):
        return [wrap(item) for item in value]
    return Proxy(value) if isinstance(value, QtCore.QObject) else value


def real(value):
    return value._object if isinstance(value, Proxy) else value


class Proxy:
    def __init__(self, qobject):
        object.__setattr__(self, "_object", qobject)

    def _property(self, name):
        meta = self._object.metaObject()
        index = meta.indexOfProperty("objectName" if name == "name" else name)
        return meta.property(index) if index >= 0 else None

    def __getattr__(self, name):
        if found := self._property(name):
            return wrap(found.read(self._object))
        public = getattr(self._object, "PUBLIC", None)
        if public is not None and name not in public and not hasattr(QtWidgets.QWidget, name):
            raise AttributeError(f"{type(self._object).__name__} has no attribute named {name!r}")
        method = getattr(self._object, name)
        return lambda *arguments: wrap(method(*map(real, arguments)))

    def __setattr__(self, name, value):
        found = self._property(name)
        if not found or not found.isWritable():
            raise AttributeError(f"{name!r} is no writable property of {type(self._object).__name__}")
        if found.typeName() in ("bool", "int") and not isinstance(value, int):
            raise TypeError(f"{name!r} takes {found.typeName()}, not {value!r}")
        assert found.write(self._object, value), f"{name!r} does not take {value!r}"

    def connect(self, signature, slot):
        name, _, arguments = signature[:-1].partition("(")
        known = getattr(self._object, "SIGNALS", ())
        assert signature in known or self._object.metaObject().indexOfSignal(signature) >= 0, f"no signal {signature}"
        parameters = inspect.signature(slot).parameters.values()
        count = len(arguments.split(",")) if arguments else 0
        if not any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
            count = min(count, len(parameters))
        signal = getattr(self._object, name)
        if signature == "clicked(bool)":
            signal.connect(lambda checked: slot(*[checked][:count]))
        else:
            signal.connect(lambda *values: slot(*values[:count]))
        return True


def _file(path):
    return Proxy(QtCore.QFile(path))


_file.ReadOnly = QtCore.QIODevice.OpenModeFlag.ReadOnly

answers, questions = [], []
"""The buttons or the Return key that the user will press in message boxes, last first, and the boxes' texts."""


class _MessageBox(QtWidgets.QMessageBox):
    def exec_(self):
        assert self.textFormat() == QtCore.Qt.PlainText, "a name could be taken for markup"
        questions.append(self.text())
        answer = answers.pop()
        press = (lambda: QtTest.QTest.keyClick(self, answer)) if answer == QtCore.Qt.Key_Return else None
        QtCore.QTimer.singleShot(0, press or self.button(answer).click)
        return self.exec()


def _message_box(parent):
    return Proxy(_MessageBox(real(parent)))


for _name in ("Yes", "No", "Warning"):
    setattr(_message_box, _name, getattr(QtWidgets.QMessageBox, _name))

opened = []
"""What a browser would have been asked to show."""
qt = types.ModuleType("qt")
vars(qt).update(
    QDesktopServices=types.SimpleNamespace(openUrl=opened.append),
    QUrl=QtCore.QUrl,
    QFile=_file,
    QHeaderView=QtWidgets.QHeaderView.ResizeMode,
    QIcon=QtGui.QIcon,
    QMessageBox=_message_box,
    QPixmap=QtGui.QPixmap,
    QTableWidgetItem=QtWidgets.QTableWidgetItem,
    QTimer=lambda: Proxy(QtCore.QTimer()),
    QUiLoader=lambda: Proxy(widgets.Loader()),
    Qt=QtCore.Qt,
)
