"""A slice view, drawn by Slicer's own slice logic and displayable managers."""

import ctypes.util
import os

import numpy as np
import pytest
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from .nodes import FLIP

os.environ["VTK_DEFAULT_OPENGL_WINDOW"] = "vtkOSOpenGLRenderWindow"
needs_osmesa = pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="rendering needs OSMesa: see .ci/run")
_MANAGERS = (
    "vtkMRMLColorLegendDisplayableManager",
    "vtkMRMLTransformsDisplayableManager2D",
    "vtkMRMLSegmentationsDisplayableManager2D",
    "vtkMRMLMarkupsDisplayableManager",
    "vtkMRMLCrosshairDisplayableManager",
)


class SliceView:
    def __init__(self, scene, size=(420, 380), orientation="Coronal", width_mm=420, name="Green"):
        self.scene, self.size, self.logic = scene, size, slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(scene.application)
        self.logic.SetMRMLScene(scene)
        if node := scene.GetSingletonNode(name, "vtkMRMLSliceNode"):
            self.logic.SetSliceNode(node)
        self.node = node or self.logic.AddSliceNode(name)
        scene.application.GetSliceLogics().AddItem(self.logic)
        self.logic.ResizeSliceNode(*size)
        if not node:
            self.node.SetOrientation(orientation)
        self.zoom(width_mm)
        self.composite = self.logic.GetSliceCompositeNode()

    def zoom(self, width_mm):
        self.node.SetFieldOfView(width_mm, width_mm * self.size[1] / self.size[0], 1)

    @property
    def centre(self):
        """In LPS."""
        return slicer.util.arrayFromVTKMatrix(self.node.GetSliceToRAS())[:3, 3] * FLIP

    @property
    def boxes(self):
        """What its controller's boxes say of the background and the foreground. They do not list hidden volumes."""
        ids = self.composite.GetBackgroundVolumeID(), self.composite.GetForegroundVolumeID()
        nodes = (each and self.scene.GetNodeByID(each) for each in ids)
        return [node.GetName() if node and not node.GetHideFromEditors() else "None" for node in nodes]

    def pixel_of(self, point):
        """The column and the row, from the bottom, of a point in LPS."""
        to_view = np.linalg.inv(slicer.util.arrayFromVTKMatrix(self.node.GetXYToRAS()))
        return [round(each) for each in (to_view @ [*(point * FLIP), 1])[:2]]

    def layers(self):
        """The blended volumes as (row, column, RGB). Needs no OpenGL."""
        blend = self.logic.GetImageDataConnection().GetProducer()
        blend.Update()
        return _pixels(blend.GetOutputDataObject(0))


class RenderedView(SliceView):
    """With legends, arrows, contours, points and a mouse. Needs OSMesa, and must be made before what it is to show."""

    def __init__(self, scene, size=(500, 360), width_mm=460, **options):
        super().__init__(scene, size, width_mm=width_mm, **options)
        self.mapper, actor, renderer = vtk.vtkImageMapper(), vtk.vtkActor2D(), vtk.vtkRenderer()
        self.mapper.SetColorWindow(255)
        self.mapper.SetColorLevel(127.5)
        actor.SetMapper(self.mapper)
        renderer.AddViewProp(actor)
        self.window, self.interactor = vtk.vtkRenderWindow(), vtk.vtkGenericRenderWindowInteractor()
        self.window.SetOffScreenRendering(True)
        self.window.SetSize(*size)
        self.window.AddRenderer(renderer)
        self.interactor.SetRenderWindow(self.window)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(scene.application)
        for name in _MANAGERS:
            if not factory.IsDisplayableManagerRegistered(name):
                factory.RegisterDisplayableManager(name)
        self.managers = factory.InstantiateDisplayableManagers(renderer)
        self.managers.SetMRMLDisplayableNode(self.node)
        self.mouse = slicer.vtkMRMLSliceViewInteractorStyle()
        self.interactor.SetInteractorStyle(vtk.vtkInteractorStyleUser())
        self.mouse.SetInteractor(self.interactor)
        self.mouse.SetSliceLogic(self.logic)
        self.mouse.SetDisplayableManagers(self.managers)

    def hover(self, point):
        self.interactor.SetEventPosition(*self.pixel_of(point))
        self.interactor.InvokeEvent("MouseMoveEvent")

    def click(self, point, drag_to=None, button="Left"):
        self.render()
        self.hover(point)
        self.interactor.InvokeEvent(f"{button}ButtonPressEvent")
        if drag_to is not None:
            self.hover(drag_to)
        self.interactor.InvokeEvent(f"{button}ButtonReleaseEvent")

    def render(self):
        self.mapper.SetInputConnection(self.logic.GetImageDataConnection())
        self.window.Render()
        grabber = vtk.vtkWindowToImageFilter()
        grabber.SetInput(self.window)
        grabber.Update()
        return _pixels(grabber.GetOutput())

    def close(self):
        self.managers.SetMRMLDisplayableNode(None)


class Layout(dict):
    """The application's layout manager: Slicer's own layout logic, and a view for each slice node that it adds."""

    def __init__(self, scene, kind=SliceView, **options):
        self.logic, self.make = slicer.vtkMRMLLayoutLogic(), lambda name: kind(scene, name=name, **options)
        self.logic.SetMRMLScene(scene)
        scene.layout, self.node = self, self.logic.GetLayoutNode()
        self.node.AddObserver("ModifiedEvent", self.add_views, -1)
        self.node.SetViewArrangement(self.node.SlicerLayoutFourUpView)

    def add_views(self, *_event):
        for node in slicer.util.getNodesByClass("vtkMRMLSliceNode", self.node.GetScene()):
            if node.GetLayoutName() not in self:
                self[node.GetLayoutName()] = self.make(node.GetLayoutName())

    def close(self):
        for view in self.values():
            view.close()


def _pixels(image):
    width, height, _ = image.GetDimensions()
    pixels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(height, width, -1)[::-1]
    return pixels[..., :3] * pixels[..., 3:].all(-1, keepdims=True)  # black where it is transparent
