"""Other open tools. Each takes a case and gives a transform, and the seconds that registration alone took."""

import tempfile
import time
from pathlib import Path

import SimpleITK as sitk

# The default preset of SlicerElastix: rigid, then B-spline, by mutual information.
_ELASTIX_SHARED = """
    Registration MultiResolutionRegistration; Metric AdvancedMattesMutualInformation; NumberOfHistogramBins 32;
    Optimizer AdaptiveStochasticGradientDescent; NumberOfResolutions 4; ImageSampler Random;
    NumberOfSpatialSamples 2048; NewSamplesEveryIteration true; MaximumNumberOfSamplingAttempts 50;
    FixedImagePyramid FixedRecursiveImagePyramid; MovingImagePyramid MovingRecursiveImagePyramid;
    Interpolator BSplineInterpolator; BSplineInterpolationOrder 1; ResampleInterpolator FinalLinearInterpolator;
    AutomaticScalesEstimation true; AutomaticTransformInitialization true; HowToCombineTransforms Compose;
    WriteResultImage false; WriteITKCompositeTransform true; ITKTransformOutputFileNameExtension h5;
"""
_ELASTIX_STAGES = (
    "Transform EulerTransform; MaximumNumberOfIterations 250",
    "Transform BSplineTransform; MaximumNumberOfIterations 500; FinalGridSpacingInPhysicalUnits 16",
)


def elastix(case):
    import itk

    maps = itk.ParameterObject.New()
    for stage in _ELASTIX_STAGES:
        settings = (setting.split() for setting in (_ELASTIX_SHARED + stage).split(";"))
        maps.AddParameterMap({name: values for name, *values in settings})
    with tempfile.TemporaryDirectory() as folder:
        images = [itk.imread(path, itk.F) for path in case.paths()]
        run = itk.ElastixRegistrationMethod.New(*images, parameter_object=maps, output_directory=folder)
        _, seconds = timed(run.Update)
        return sitk.ReadTransform(sorted(Path(folder).glob("*Composite.h5"))[-1]), seconds


def greedy(case):
    """Local correlation on four levels. It does not pre-align."""
    from picsl_greedy import Greedy3D

    run, (fixed, moving) = Greedy3D(), (sitk.Cast(image, sitk.sitkFloat32) for image in case.images())
    command = "-V 0 -float -m NCC 2x2x2 -n 100x100x50x10 -i a b -o field"
    _, seconds = timed(lambda: run.execute(command, a=fixed, b=moving, field=None))
    return sitk.DisplacementFieldTransform(sitk.Cast(run["field"], sitk.sitkVectorFloat64)), seconds


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began
