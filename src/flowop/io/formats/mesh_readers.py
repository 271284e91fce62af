"""pyvista's readers, with the settings and corrections that some formats need."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyvista
from vtkmodules.vtkCommonExecutionModel import vtkAlgorithm, vtkStreamingDemandDrivenPipeline
from vtkmodules.vtkIOXML import vtkXMLPStructuredGridReader

from flowop.data.indexing import ReadError
from flowop.io.formats.mesh_parts import FOAM_TIME, is_foam_case


class XdmfReader(pyvista.XdmfReader):
    def _set_defaults_post(self) -> None:
        """pyvista selects the first time here, and fails on a file without times."""

    def read(self, **keywords: Any) -> Any:
        """meshio and FEniCS write a bare mesh beside a time series. VTK gives it the fields of the first time."""
        source = super().read(**keywords)
        grids = ElementTree.parse(self.path).findall("Domain/Grid")
        if isinstance(source, pyvista.MultiBlock) and len(grids) == len(source) > 1:
            for grid, block in zip(grids, source, strict=True):
                if {child.tag for child in grid} <= {"Topology", "Geometry", "Information"}:
                    block.clear_data()
        return source


class ExodusReader(pyvista.ExodusIIReader):
    def _set_defaults_post(self) -> None:
        super()._set_defaults_post()
        # Displacements are results. Added to the points, they would leak into the model's input.
        self.disable_displacements()
        self.reader.SetAllArrayStatus(self.reader.GLOBAL, 1)
        self.reader.SetGenerateImplicitNodeIdArray(True)

    def _read_unmarked_variables(self, step: int) -> dict[str, np.ndarray]:
        """meshio omits the `file_size` attribute. VTK then misses the nodal variables, and returns raw memory."""
        import netCDF4

        from flowop.io.formats.netcdf import check_classic_size

        path = Path(self.path).absolute()
        with netCDF4.Dataset(path) as file:
            check_classic_size(file, path)
            if getattr(file, "file_size", 0) or "vals_nod_var1" not in file.variables:
                return {}
            self.disable_all_point_arrays()
            file.set_auto_mask(False)
            names = netCDF4.chartostring(file["name_nod_var"][:])
            return {str(name): file[f"vals_nod_var{index}"][step] for index, name in enumerate(names, 1)}

    def read(self, **keywords: Any) -> Any:
        times = get_times(self)
        time = self.reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.UPDATE_TIME_STEP())
        step = times.index(time) if time in times else 0
        variables = self._read_unmarked_variables(step)
        source = super().read(**keywords)
        global_names = [self.reader.GetGlobalResultArrayName(index) for index in range(self.number_global_arrays)]
        for block in source.recursive_iterator(skip_none=True):
            for name, values in variables.items():
                block.point_data[name] = values[block.point_data["ImplicitNodeId"] - 1]
            # A global variable comes with its values at all times.
            for name in set(global_names) & set(block.field_data):
                source.field_data[name] = np.ravel(block.field_data[name][step])
        return source


class DecomposedFoamReader(pyvista.POpenFOAMReader):
    def _set_defaults(self) -> None:
        self.reader.SetCaseType(self.reader.DECOMPOSED_CASE)

    def read(self, **keywords: Any) -> Any:
        """VTK appends the processors' meshes without joining them."""
        return super().read(**keywords).generic_filter(lambda block: block.clean(tolerance=0))


class ParallelStructuredGridReader(pyvista.BaseReader):
    _class_reader = vtkXMLPStructuredGridReader


READERS: dict[str, Any] = {
    **dict.fromkeys([".xdmf", ".xmf"], XdmfReader),
    **dict.fromkeys([".e", ".exo", ".ex2", ".exii"], ExodusReader),
    ".pvts": ParallelStructuredGridReader,
    ".tec": pyvista.TecplotReader,
    ".h5": pyvista.FLUENTCFFReader,
}


def _find_latest_time(directory: Path) -> float:
    names = [entry.name for entry in directory.glob("*")]
    return max((float(name) for name in names if re.fullmatch(FOAM_TIME, name)), default=-np.inf)


def open_foam_case(directory: Path) -> Any:
    """Read the processor directories if they are ahead of the reconstructed case."""
    if not is_foam_case(directory):
        raise ReadError("the OpenFOAM case has no mesh: its part constant/polyMesh is missing")
    path = next(directory.glob("*.foam"), directory / "system/controlDict")
    is_ahead = _find_latest_time(directory / "processor0") > _find_latest_time(directory)
    is_decomposed = is_ahead or not (directory / "constant/polyMesh").is_dir()
    return DecomposedFoamReader(path) if is_decomposed else pyvista.POpenFOAMReader(path)


def open_reader(path: Path) -> Any:
    return READERS.get(path.suffix.lower(), pyvista.get_reader)(path)


def get_times(reader: Any) -> list[float]:
    if not isinstance(reader.reader, vtkAlgorithm):
        return []
    return list(reader.reader.GetOutputInformation(0).Get(vtkStreamingDemandDrivenPipeline.TIME_STEPS()) or ())


def read_step(reader: Any, time: float | None = None) -> Any:
    if time is None:
        return reader.read()
    reader.reader.UpdateTimeStep(time)
    # The reader reuses its output for the next time.
    return reader.read().copy()
