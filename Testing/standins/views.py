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

    def render(self):
        """With legends and arrows. Needs OSMesa."""
        mapper, actor, renderer, window = (
            vtk.vtkImageMapper(),
            vtk.vtkActor2D(),
            vtk.vtkRenderer(),
            vtk.vtkRenderWindow(),
        )
        mapper.SetInputConnection(self.logic.GetImageDataConnection())
        mapper.SetColorWindow(255)
        mapper.SetColorLevel(127.5)
        actor.SetMapper(mapper)
        renderer.AddViewProp(actor)
        window.SetOffScreenRendering(True)
        window.SetSize(*self.size)
        window.AddRenderer(renderer)
        interactor = vtk.vtkGenericRenderWindowInteractor()
        interactor.SetRenderWindow(window)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        factory.SetMRMLApplicationLogic(self.logic.GetMRMLApplicationLogic())
        for name in _MANAGERS:
            if not factory.IsDisplayableManagerRegistered(name):
                factory.RegisterDisplayableManager(name)
        group = factory.InstantiateDisplayableManagers(renderer)
        group.SetMRMLDisplayableNode(self.node)
        self.node.Modified()
        window.Render()
        grabber = vtk.vtkWindowToImageFilter()
        grabber.SetInput(window)
        grabber.Update()
        group.SetMRMLDisplayableNode(None)
        return _pixels(grabber.GetOutput())


def _pixels(image):
    width, height, _ = image.GetDimensions()
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(height, width, -1)[::-1, :, :3].copy()
