"""Curves for Slicer's plot view."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import slicer

from ...core import Array
from .convert import fill_table
from .provenance import Folder


@dataclass(frozen=True)
class Curve:
    """One line of a chart."""

    name: str
    values: Array
    colour: Sequence[int]
    style: int = slicer.vtkMRMLPlotSeriesNode.LineStyleSolid


def add_chart(
    folder: Folder, title: str, across: Mapping[str, Array | Sequence[str]], up: str, curves: Sequence[Curve]
) -> slicer.vtkMRMLPlotChartNode:
    """Add a chart and its table. `across` is the one column, of numbers or of names, that the curves run along."""
    ((x_title, x_values),), table = across.items(), slicer.vtkMRMLTableNode()
    columns = {f"{number}: {curve.name}": curve for number, curve in enumerate(curves, 1)}  # names may repeat
    fill_table(table, {**across, **{column: curve.values for column, curve in columns.items()}}, f"{title}: {up}")
    folder.add(table, f"{title}, curves")
    chart = folder.add(slicer.vtkMRMLPlotChartNode(), f"{title}, plot")
    chart.SetTitle(chart.GetName().rpartition(", plot")[0])
    chart.SetXAxisTitle(x_title)
    chart.SetYAxisTitle(up)
    for column, curve in columns.items():
        series = folder.add(slicer.vtkMRMLPlotSeriesNode(), curve.name)
        series.SetName(curve.name)  # as the legend shows it
        series.SetAndObserveTableNodeID(table.GetID())
        series.SetPlotType(series.PlotTypeLine if isinstance(x_values, Sequence) else series.PlotTypeScatter)
        series.SetMarkerStyle(series.MarkerStyleCircle if isinstance(x_values, Sequence) else series.MarkerStyleNone)
        series.SetXColumnName(x_title)
        series.SetLabelColumnName(x_title if isinstance(x_values, Sequence) else "")
        series.SetYColumnName(column)
        series.SetColor([part / 255 for part in curve.colour])
        series.SetLineStyle(curve.style)
        chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return chart
