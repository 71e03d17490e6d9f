"""Slicer's and CTK's widgets, as far as the panel uses them, fed by real MRML events."""

from fnmatch import fnmatch

import slicer
import vtk
from PySide6.QtCore import Property, QObject, Qt, Signal
from PySide6.QtUiTools import QUiLoader
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QLineEdit, QListWidget, QToolButton, QWidget


def stored(kind, name, default):
    return Property(
        kind, lambda self: vars(self).get(f"_{name}", default), lambda self, v: vars(self).update({f"_{name}": v})
    )


def fill(widget, *children):
    layout = QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child)


class qMRMLWidget(QWidget):
    PUBLIC = ()


class qMRMLSortFilterProxyModel(QObject):
    PUBLIC = ()

    def __init__(self, changed):
        super().__init__()
        self.hidden, self.changed = [], changed

    def hide(self, ids):
        self.hidden = list(ids)
        self.changed()

    hiddenNodeIDs = Property("QStringList", lambda self: self.hidden, hide)


class qMRMLNodeComboBox(QWidget):
    PUBLIC = ("currentNode", "setCurrentNode", "setMRMLScene", "addAttribute", "sortFilterProxyModel")
    SIGNALS = ("currentNodeChanged(vtkMRMLNode*)",)
    currentNodeChanged = Signal(object)
    nodeTypes = stored("QStringList", "nodeTypes", [])
    noneDisplay = stored(str, "noneDisplay", "None")
    showChildNodeTypes = stored(bool, "showChildNodeTypes", True)
    addEnabled = stored(bool, "addEnabled", True)
    removeEnabled = stored(bool, "removeEnabled", True)
    selectNodeUponCreation = stored(bool, "selectNodeUponCreation", True)
    noneEnabled = stored(bool, "noneEnabled", False)
    renameEnabled = stored(bool, "renameEnabled", False)

    def __init__(self, parent):
        super().__init__(parent)
        self.box, self.nodes, self.current, self.attributes, self.watched = QComboBox(), [None], None, {}, set()
        self.box.setSizeAdjustPolicy(QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self.box.activated.connect(lambda index: self.setCurrentNode(self.nodes[index]))
        self.model, self.names = qMRMLSortFilterProxyModel(self.relist), []
        fill(self, self.box)

    def sortFilterProxyModel(self):
        return self.model

    def addAttribute(self, kind, name, value):
        self.attributes[kind, name] = value

    def setMRMLScene(self, scene):
        assert self.noneEnabled, "only selectors that offer None are imitated"
        self.scene = scene
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent):
            scene.AddObserver(event, self.on_node)
        scene.AddObserver(scene.EndBatchProcessEvent, self.relist)
        self.relist()

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def on_node(self, _scene, _event, node):
        if any(map(node.IsA, self.nodeTypes)):
            self.relist()

    def relist(self, *_):
        typed = [
            node
            for kind in self.nodeTypes
            for node in slicer.util.getNodesByClass(kind, self.scene)
            if self.showChildNodeTypes or node.GetClassName() == kind
        ]
        for node in set(typed) - self.watched:
            self.watched.add(node)
            node.AddObserver("ModifiedEvent", self.relist)
        wanted = self.attributes.items()
        listed = [
            node
            for node in typed
            if not node.GetHideFromEditors()
            and node.GetID() not in self.model.hidden
            and all(node.GetAttribute(name) == value for (kind, name), value in wanted if node.IsA(kind))
        ]
        row, self.nodes = self.nodes.index(self.current), [None, *listed]
        if (names := [self.noneDisplay, *(node.GetName() for node in listed)]) != self.names:
            self.names = names
            self.box.clear()
            self.box.addItems(names)
        # Like any combo box, it moves on to a neighbour when its item goes.
        self.setCurrentNode(self.current if self.current in self.nodes else self.nodes[min(row, len(listed))])

    def currentNode(self):
        return self.current

    def setCurrentNode(self, node):
        previous, self.current = self.current, node if node in self.nodes else None
        self.box.setCurrentIndex(self.nodes.index(self.current))
        if self.current is not previous:
            self.currentNodeChanged.emit(self.current)


class qMRMLSegmentsTableView(QWidget):
    PUBLIC = ("setMRMLScene", "segmentationNode", "setSegmentationNode", "selectedSegmentIDs", "setSelectedSegmentIDs")
    SIGNALS = ("selectionChanged(QItemSelection,QItemSelection)",)
    selectionChanged = Signal(object, object)
    readOnly = stored(bool, "readOnly", False)
    headerVisible = stored(bool, "headerVisible", True)
    filterBarVisible = stored(bool, "filterBarVisible", False)
    visibilityColumnVisible = stored(bool, "visibilityColumnVisible", True)
    opacityColumnVisible = stored(bool, "opacityColumnVisible", True)
    statusColumnVisible = stored(bool, "statusColumnVisible", True)

    def __init__(self, parent):
        super().__init__(parent)
        self.list, self.node, self.ids = QListWidget(), None, []
        self.list.setSelectionMode(QListWidget.ExtendedSelection)
        self.list.selectionModel().selectionChanged.connect(self.selectionChanged.emit)
        fill(self, self.list)

    def setMRMLScene(self, scene):
        self.scene = scene

    def segmentationNode(self):
        return self.node

    def setSegmentationNode(self, node):
        self.list.clear()
        self.node, self.ids = node, list(node.GetSegmentation().GetSegmentIDs()) if node else []
        self.list.addItems([node.GetSegmentation().GetSegment(segment).GetName() for segment in self.ids])

    def selectedSegmentIDs(self):
        return tuple(self.ids[index.row()] for index in self.list.selectedIndexes())

    def setSelectedSegmentIDs(self, chosen):
        for row, segment in enumerate(self.ids):
            self.list.item(row).setSelected(segment in chosen)


class ctkCollapsibleButton(QWidget):
    """Hides its content by height, so that each child keeps its own visibility, as in CTK."""

    PUBLIC = ()
    _HEADER = 24

    def __init__(self, parent):
        super().__init__(parent)
        self.header = QToolButton(self, toolButtonStyle=Qt.ToolButtonTextBesideIcon)
        self.header.clicked.connect(lambda: self.fold(not self.collapsed))
        self.setContentsMargins(0, self._HEADER, 0, 0)
        self.fold(False)

    def fold(self, collapsed):
        self.header.setArrowType(Qt.RightArrow if collapsed else Qt.DownArrow)
        self.setMaximumHeight(self._HEADER if collapsed else 100_000)

    def resizeEvent(self, event):
        self.header.setGeometry(0, 0, self.width(), self._HEADER)

    text = Property(str, lambda self: self.header.text(), lambda self, text: self.header.setText(text))
    collapsed = Property(bool, lambda self: self.header.arrowType() == Qt.RightArrow, fold)


class ctkPathLineEdit(QWidget):
    PUBLIC = ("setCurrentPath",)
    currentPathChanged, validInputChanged = Signal(str), Signal(bool)
    nameFilters = stored("QStringList", "nameFilters", [])
    showHistoryButton = stored(bool, "showHistoryButton", True)

    def __init__(self, parent):
        super().__init__(parent)
        self.edit, self.valid = QLineEdit(), False
        self.edit.textChanged.connect(self.validate)
        fill(self, self.edit, QToolButton(text="..."))

    def validate(self, text):
        """With name filters it tells only of a path that matches them, and so never of an emptied box."""
        was, self.valid = self.valid, not self.nameFilters or any(fnmatch(text, each) for each in self.nameFilters)
        if self.valid:
            self.currentPathChanged.emit(text)
        if self.valid != was:
            self.validInputChanged.emit(self.valid)

    def setCurrentPath(self, path):
        self.edit.setText(path)

    currentPath = Property(str, lambda self: self.edit.text(), setCurrentPath)


class Loader(QUiLoader):
    def createWidget(self, kind, parent=None, name=""):
        if not kind.startswith(("qMRML", "ctk")):
            return super().createWidget(kind, parent, name)
        widget = globals()[kind](parent)
        widget.setObjectName(name)
        return widget
