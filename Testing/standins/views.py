"""A slice view, drawn by Slicer's own slice logic and displayable managers."""

import os

import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

os.environ["VTK_DEFAULT_OPENGL_WINDOW"] = "vtkOSOpenGLRenderWindow"
_MANAGERS = ("vtkMRMLColorLegendDisplayableManager", "vtkMRMLTransformsDisplayableManager2D")


class SliceView:
    def __init__(self, scene, size=(420, 380), orientation="Coronal", width_mm=420):
        self.size, self.logic = size, slicer.vtkMRMLSliceLogic()
        self.logic.SetMRMLApplicationLogic(scene.application)
        self.logic.SetMRMLScene(scene)
        self.node = self.logic.AddSliceNode("Green")
        logics = vtk.vtkCollection()
        logics.AddItem(self.logic)
        scene.application.SetSliceLogics(logics)
        self.logic.ResizeSliceNode(*size)
        self.node.SetOrientation(orientation)
        self.node.SetFieldOfView(width_mm, width_mm * size[1] / size[0], 1)
        self.composite = self.logic.GetSliceCompositeNode()

    def layers(self):
        """The blended volumes as (row, column, RGB). Needs no OpenGL."""
        blend = self.logic.GetImageDataConnection().GetProducer()
        blend.Update()
        return _pixels(blend.GetOutputDataObject(0))


class RenderedView(SliceView):
    """With legends and arrows. Needs OSMesa, and must be made before the nodes that it is to show."""

    def __init__(self, scene, size=(500, 360), width_mm=460):
        super().__init__(scene, size, width_mm=width_mm)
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

    def render(self):
        self.mapper.SetInputConnection(self.logic.GetImageDataConnection())
        self.window.Render()
        grabber = vtk.vtkWindowToImageFilter()
        grabber.SetInput(self.window)
        grabber.Update()
        return _pixels(grabber.GetOutput())

    def close(self):
        self.managers.SetMRMLDisplayableNode(None)


def _pixels(image):
    width, height, _ = image.GetDimensions()
    pixels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(height, width, -1)[::-1]
    return pixels[..., :3] * pixels[..., 3:].all(-1, keepdims=True)  # black where it is transparent
