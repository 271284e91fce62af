"""Mesh files, written by VTK's writers. XDMF, CGNS, OpenFOAM and Exodus series follow their specifications."""

import json
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import pyvista as pv
from numpy.testing import assert_allclose, assert_array_equal
from vtkmodules import vtkFiltersParallel, vtkIOExodus, vtkIOParallel, vtkIOParallelXML

from flowop.data.options import ReadOptions
from flowop.io.formats import detect_format, list_parts, meshes, open_file
from flowop.io.formats.meshes import convert_mesh

pytestmark = pytest.mark.usefixtures("working_directory")


def open_arrays(path, **options):
    return open_file(Path(path), ReadOptions(**options))


def list_visible(arrays):
    return {name for name, array in arrays.items() if not array.hidden}


def evaluate_field(points):
    return np.asarray(points) @ [1.0, 10, 100]


def add_fields(mesh, factor=1.0):
    mesh.clear_data()
    mesh.point_data["u"] = factor * evaluate_field(mesh.points)
    mesh.cell_data["k"] = factor * evaluate_field(mesh.cell_centers().points)
    return mesh


def create_image():
    """60 points and 24 cells, with a volume of 12."""
    return pv.ImageData(dimensions=(5, 4, 3), spacing=(0.5, 1, 1))


def create_volume(factor=1.0):
    points = create_image().cast_to_structured_grid()
    return add_fields(points.cast_to_unstructured_grid(), factor)


def create_surface():
    """20 points and 24 triangles, with an area of 6."""
    image = pv.ImageData(dimensions=(5, 4, 1), spacing=(0.5, 1, 1))
    return add_fields(image.extract_surface(algorithm=None).triangulate())


def check_fields(arrays, counts=(60, 24), measure=12, prefix=""):
    """Check each value against its own position, since a reader may reorder the points."""
    for name, group, count in zip("uk", ("", "cell/"), counts, strict=True):
        array, points = arrays[prefix + group + name], arrays[f"{prefix}{group}points"]
        assert (array.coordinates, points.shape) == ((f"{prefix}{group}points",), (count, 3))
        assert [entry.kind for entry in array.dimensions] == ["point"]
        assert_allclose(array.load(), evaluate_field(points.load()), rtol=1e-5)
        assert_allclose(points.meshes[0]().compute_weights(points.association).sum(), measure, rtol=1e-6)


@pytest.mark.parametrize(
    ("path", "create"),
    [
        ("a.vtu", create_volume),
        ("a.vtk", create_volume),
        ("a.vtkhdf", create_volume),
        ("a.vti", create_image),
        ("a.vtr", lambda: create_image().cast_to_rectilinear_grid()),
        ("a.vts", lambda: create_image().cast_to_structured_grid()),
    ],
)
def test_volume_formats(path, create):
    mesh = add_fields(create())
    mesh.save(path)
    for arrays in (open_arrays(path), convert_mesh(mesh)):
        check_fields(arrays)
        assert list_visible(arrays) == {"points", "u", "cell/points", "cell/k"}
    Path(path).write_bytes(Path(path).read_bytes()[:-400])
    with pytest.raises(ValueError, match="truncated or damaged"):
        open_arrays(path)


@pytest.mark.parametrize("path", ["a.stl", "a.obj", "a.ply", "a.vtp"])
def test_surface_without_results(path):
    mesh = create_surface()
    mesh.clear_data()
    (mesh if path == "a.vtp" else mesh.compute_normals(cell_normals=False)).save(path)
    arrays = open_arrays(path)
    assert list_visible(arrays) == {"points"}
    assert (arrays["points"].shape, arrays["cell/points"].shape) == ((20, 3), (24, 3))
    assert_allclose(arrays["points"].meshes[0]().cell_sizes, 0.25)


@pytest.mark.parametrize("path", ["a.stl", "a.ply"])
@pytest.mark.parametrize("binary", [False, True])
def test_truncated_surface_is_reported_as_damaged(path, binary):
    create_surface().save(path, binary=binary)
    Path(path).write_bytes(Path(path).read_bytes()[:-120])
    with pytest.raises(ValueError, match="truncated or damaged"):
        open_arrays(path)


def test_components_field_data_and_bookkeeping():
    mesh = create_surface()
    mesh.point_data["v"], mesh.point_data["vtkOriginalPointIds"] = mesh.points[:, :2], np.arange(20)
    mesh.point_data["z"] = 1j * mesh["u"]
    for index, name in enumerate(["radial", "axial"]):
        mesh.GetPointData().GetArray("v").SetComponentName(index, name)
    mesh.field_data.update({"load": [1.0, 2.0], "TimeValue": [0.5], "material": ["steel"]})
    mesh.save("a.vtp")
    arrays = open_arrays("a.vtp")
    assert list_visible(arrays) == {"points", "u", "v", "z", "cell/points", "cell/k", "load", "material"}
    assert arrays["v"].dimensions[1].labels == ("radial", "axial")
    assert [entry.kind for entry in arrays["load"].dimensions] == ["component"]
    assert arrays["material"].load().tolist() == ["steel"]
    assert_array_equal(arrays["z"].load(), 1j * mesh["u"])


def test_point_cloud_has_no_weights():
    arrays = convert_mesh(pv.PointSet(np.eye(3)))
    assert set(arrays) == {"points"}
    assert arrays["points"].meshes[0]().compute_weights("point") is None


def test_large_image_is_opened_without_building_its_points():
    arrays = convert_mesh(pv.ImageData(dimensions=(1200, 1200, 1200)))
    assert arrays["points"].shape == (1200**3, 3)


def test_cells_of_a_large_mesh_are_read_on_demand(monkeypatch):
    monkeypatch.setattr(meshes, "MAX_RESIDENT_CELLS", 10)
    create_volume().save("a.vtu")
    arrays = open_arrays("a.vtu")
    check_fields(arrays)
    Path("a.vtu").unlink()
    with pytest.raises(ValueError, match=r"a\.vtu"):
        arrays["points"].meshes[0]()


def write_pieces(path, mesh, ghost_level=0):
    if isinstance(mesh, pv.PolyData):
        splitter, writer = vtkFiltersParallel.vtkExtractPolyDataPiece(), vtkIOParallelXML.vtkXMLPPolyDataWriter()
    else:
        splitter = vtkFiltersParallel.vtkExtractUnstructuredGridPiece()
        writer = vtkIOParallelXML.vtkXMLPUnstructuredGridWriter()
    splitter.SetInputData(mesh)
    writer.SetInputConnection(splitter.GetOutputPort())
    writer.SetFileName(path)
    writer.SetNumberOfPieces(3)
    writer.SetEndPiece(2)
    writer.SetGhostLevel(ghost_level)
    writer.Write()


@pytest.mark.parametrize("ghost_level", [0, 1])
def test_pieces_are_merged(ghost_level):
    write_pieces("a.pvtu", create_volume(), ghost_level)
    write_pieces("b.pvtp", create_surface(), ghost_level)
    check_fields(open_arrays("a.pvtu"))
    check_fields(open_arrays("b.pvtp"), (20, 24), 6)
    assert list_visible(open_arrays("a.pvtu")) == {"points", "u", "cell/points", "cell/k"}
    assert list_parts(Path("a.pvtu")) == [Path(f"a_{index}.vtu") for index in range(3)]
    Path("a_1.vtu").unlink()
    with pytest.raises(ValueError, match=r"its part a_1\.vtu is missing"):
        open_arrays("a.pvtu")


def test_structured_pieces():
    writer = vtkIOParallelXML.vtkXMLPStructuredGridWriter(file_name="a.pvts")
    writer.SetInputData(add_fields(create_image().cast_to_structured_grid()))
    writer.Write()
    check_fields(open_arrays("a.pvts"))


def split_volume(factor=1.0):
    return [create_volume(factor).extract_cells(indices) for indices in (range(10), range(10, 24))]


def test_multiblock_volume_and_patches():
    left, right = split_volume()
    left.cell_data["plastic_strain"] = np.ones(10)
    for block in (left, right):
        block.point_data["v"] = block.points[:, :2]
        for index, name in enumerate("ab"):
            block.GetPointData().GetArray("v").SetComponentName(index, name)
    pv.MultiBlock({"left": left, "right": right, "boundary": pv.MultiBlock({"wall": create_surface()})}).save("a.vtm")
    arrays = open_arrays("a.vtm")
    check_fields(arrays)
    check_fields(arrays, (20, 24), 6, "wall/")
    assert_array_equal(arrays["cell/plastic_strain"].load(), [1] * 10 + [np.nan] * 14)
    assert arrays["v"].dimensions[1].labels == ("a", "b")
    assert len(list_parts(Path("a.vtm"))) == 3


def test_coincident_points_within_a_block_stay_apart():
    left, right = split_volume()
    arrays = convert_mesh(pv.MultiBlock([left.separate_cells(), right.translate((9, 0, 0))]))
    assert arrays["points"].shape[0] == 10 * 8 + right.n_points


def test_blocks_that_repeat_the_mesh_are_overlaid():
    first, second = create_volume(), create_volume()
    first.cell_data.clear()
    second.point_data.clear()
    check_fields(convert_mesh(pv.MultiBlock([first, second])))
    assert not second.point_data


def test_foam_to_vtk_directory_is_one_sample():
    Path("cavity_1/boundary").mkdir(parents=True)
    create_volume().save("cavity_1/internal.vtu")
    create_surface().save("cavity_1/boundary/lid.vtp")
    assert detect_format(Path("cavity_1")).is_mesh
    write_collection([(0, 0, "cavity_1/internal.vtu")])
    assert list_parts(Path("a.pvd")) == [Path("cavity_1/internal.vtu"), Path("cavity_1")]
    check_fields(open_arrays("cavity_1"))
    check_fields(open_arrays("cavity_1"), (20, 24), 6, "lid/")


def write_collection(entries):
    lines = "".join(f'<DataSet timestep="{time}" part="{part}" file="{path}"/>' for time, part, path in entries)
    Path("a.pvd").write_text(f'<VTKFile type="Collection"><Collection>{lines}</Collection></VTKFile>')


def check_series(arrays, times):
    assert_allclose(arrays["time"].load(), times)
    for name, points in (("u", "points"), ("cell/k", "cell/points")):
        assert [(entry.kind, entry.coordinate) for entry in arrays[name].dimensions] == [
            ("time", "time"),
            ("point", ""),
        ]
        assert_allclose(arrays[name].load(), np.outer(times, evaluate_field(arrays[points].load())), rtol=1e-5)
    assert arrays["points"].shape == (60, 3)


def test_collection_of_times_and_parts():
    entries = []
    for time in (10, 0.5, 2):
        for part, block in enumerate(split_volume(time)):
            block.field_data.update({"load": [3.0], "power": [2.0 * time]})
            write_pieces(f"{time}_{part}.pvtu", block)
            entries.append((time, part, f"{time}_{part}.pvtu"))
    write_collection(entries)
    arrays = open_arrays("a.pvd")
    check_series(arrays, [0.5, 2, 10])
    assert (arrays["load"].load().tolist(), arrays["power"].load().tolist()) == ([3], [[1], [4], [20]])
    assert len(list_parts(Path("a.pvd"))) == 6 * 4


def test_series_file():
    for time in (1, 3):
        create_volume(time).save(f"{time}.vtu")
    files = [{"name": f"{time}.vtu", "time": time} for time in (1, 3)]
    Path("a.vtu.series").write_text(json.dumps({"file-series-version": "1.0", "files": files}))
    check_series(open_arrays("a.vtu.series"), [1, 3])


def test_moving_and_adaptive_meshes():
    create_volume().save("0.vtu")
    create_volume().translate((1, 0, 0)).save("1.vtu")
    write_collection([(0, 0, "0.vtu"), (1, 0, "1.vtu")])
    for name in ("points", "cell/points"):
        points = open_arrays("a.pvd")[name].load()
        assert_allclose(points[1], points[0] + [1, 0, 0])
    split_volume()[0].save("1.vtu")
    assert "changes over time" in open_arrays("a.pvd")["u"].error


def test_index_file_that_refers_to_itself_is_rejected():
    write_collection([(0, 0, "a.pvd")])
    Path("b.pvtu").write_text('<VTKFile><PUnstructuredGrid><Piece Source="b.pvtu"/></PUnstructuredGrid></VTKFile>')
    for path in ("a.pvd", "b.pvtu"):
        with pytest.raises(ValueError, match="refer to each other"):
            open_arrays(path)


def test_exodus():
    writer = vtkIOExodus.vtkExodusIIWriter(file_name="a.exo")
    writer.SetInputData(create_volume())
    with pv.vtk_verbosity("off"):
        writer.Write()
    check_fields(open_arrays("a.exo"))
    assert list_visible(open_arrays("a.exo")) == {"points", "u", "cell/points", "cell/k"}


@pytest.mark.parametrize("has_file_size", [True, False], ids=["exodus library", "meshio"])
def test_exodus_series_with_displacements_and_a_global_variable(has_file_size):
    mesh, times = create_volume(), np.array([1.0, 2, 5])
    with netCDF4.Dataset("a.exo", "w") as file:

        def add_variable(name, dimensions, values):
            for dimension, size in zip(dimensions.split(), values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, size)
            file.createVariable(name, values.dtype, dimensions.split())[:] = values
            return file[name]

        def encode_names(*names):
            return np.array(names, "S33").view("S1").reshape(-1, 33)

        file.setncatts({"title": "", "version": np.float32(5.1), "api_version": np.float32(5.1)})
        file.floating_point_word_size = np.int32(8)
        file.createDimension("num_elem", 24)
        add_variable("time_whole", "time_step", times)
        add_variable("coord", "num_dim num_nodes", mesh.points.T)
        if has_file_size:
            file.file_size = np.int32(1)
            for letter, values in zip("xyz", mesh.points.T, strict=True):
                add_variable(f"coord{letter}", "num_nodes", values)
        add_variable("eb_prop1", "num_el_blk", np.int32([1]))
        cells = np.int32(mesh.cell_connectivity.reshape(24, 8) + 1)
        add_variable("connect1", "num_el_in_blk1 num_nod_per_el1", cells).elem_type = "HEX8"
        add_variable("name_nod_var", "num_nod_var len_string", encode_names("u", "dispx", "dispy", "dispz"))
        for index in range(1, 5):
            add_variable(f"vals_nod_var{index}", "time_step num_nodes", np.outer(times, mesh["u"]))
        add_variable("name_glo_var", "num_glo_var len_string", encode_names("load"))
        add_variable("vals_glo_var", "time_step num_glo_var", 3 * times[:, None])
    arrays = open_arrays("a.exo")
    assert_allclose(arrays["u"].load(), np.outer(times, evaluate_field(arrays["points"].load())))
    assert_array_equal(arrays["load"].load(), [[3], [6], [15]])


def test_cgns_zones_are_merged():
    def add_node(parent, name, label, values=None):
        group = parent.create_group(name, track_order=True)
        data_type = "MT" if values is None else {"i1": "C1", "i4": "I4", "f4": "R4", "f8": "R8"}[values.dtype.str[1:]]
        for key, (text, size) in {"name": (name, 33), "label": (label, 33), "type": (data_type, 3)}.items():
            group.attrs[key] = np.array(text, f"S{size}")
        if values is not None:
            group[" data"] = values
        return group

    with h5py.File("a.cgns", "w", track_order=True) as file:
        file.attrs.update(name=np.bytes_("HDF5 MotherNode"), label=np.bytes_("Root Node of HDF5 File"))
        file.attrs["type"] = np.array("MT", "S3")
        file[" format"] = np.frombuffer(b"IEEE_LITTLE_32\0", "i1")
        add_node(file, "CGNSLibraryVersion", "CGNSLibraryVersion_t", np.float32([3.4]))
        base = add_node(file, "Base", "CGNSBase_t", np.int32([3, 3]))
        for start in (0, 1):
            mesh = add_fields(pv.ImageData(dimensions=(3, 4, 3), spacing=(0.5, 1, 1), origin=(start, 0, 0)))
            zone = add_node(base, f"Zone{start}", "Zone_t", np.int32([[3, 4, 3], [2, 3, 2], [0, 0, 0]]))
            add_node(zone, "ZoneType", "ZoneType_t", np.frombuffer(b"Structured", "i1"))
            grid = add_node(zone, "GridCoordinates", "GridCoordinates_t")
            for letter, values in zip("XYZ", mesh.points.T, strict=True):
                add_node(grid, f"Coordinate{letter}", "DataArray_t", values.reshape(3, 4, 3))
            add_node(add_node(zone, "Solution", "FlowSolution_t"), "u", "DataArray_t", mesh["u"].reshape(3, 4, 3))
    arrays = open_arrays("a.cgns")
    assert (list_visible(arrays), arrays["u"].shape) == ({"points", "u"}, (60,))
    assert_allclose(arrays["u"].load(), evaluate_field(arrays["points"].load()))


def test_ensight():
    mesh = create_volume()
    mesh.cell_data["BlockId"] = np.ones(24, "i4")
    writer = vtkIOParallel.vtkEnSightWriter(file_name="./a.case")
    writer.SetInputData(mesh)
    with pv.vtk_verbosity("off"):
        writer.Write()
        writer.WriteCaseFile(1)
    (path,) = Path().glob("*.case")
    arrays = open_arrays(path)
    check_fields({name.removesuffix("_n").removesuffix("_c"): array for name, array in arrays.items()})
    assert set(list_parts(path)) == set(Path().iterdir()) - {path, *Path().glob("*BlockId")}


def write_xdmf(times):
    mesh, grids = create_volume(), ""
    with h5py.File("a.h5", "w") as file:

        def write_item(values):
            name = file.create_dataset(f"data{len(file)}", data=values).name
            attributes = f'DataType="{"Int" if values.dtype.kind == "i" else "Float"}" Precision="{values.itemsize}"'
            shape = " ".join(map(str, values.shape))
            return f'<DataItem Format="HDF" Dimensions="{shape}" {attributes}>a.h5:{name}</DataItem>'

        geometry = f'<Geometry GeometryType="XYZ">{write_item(mesh.points)}</Geometry>'
        cells = write_item(mesh.cell_connectivity.reshape(24, 8))
        geometry += f'<Topology TopologyType="Hexahedron" NumberOfElements="24">{cells}</Topology>'
        # A series refers to a bare mesh that precedes it, as FEniCS writes it.
        bare_grid = f'<Grid Name="bare">{geometry}</Grid>'
        if times:
            geometry = """<xi:include xpointer="xpointer(//Grid[@Name='bare']/*)"/>"""
        for time in times or [1]:
            fields = f'<Attribute Name="u" Center="Node">{write_item(time * mesh["u"])}</Attribute>'
            fields += f'<Attribute Name="k" Center="Cell">{write_item(time * mesh["k"])}</Attribute>'
            stamp = f'<Time Value="{time}"/>' if times else ""
            grids += f'<Grid Name="mesh">{stamp}{geometry}{fields}</Grid>'
    grids = f'{bare_grid}<Grid GridType="Collection" CollectionType="Temporal">{grids}</Grid>' if times else grids
    Path("a.xdmf").write_text(f'<Xdmf xmlns:xi="http://www.w3.org/2001/XInclude"><Domain>{grids}</Domain></Xdmf>')


def test_xdmf():
    write_xdmf([])
    check_fields(open_arrays("a.xdmf"))
    write_xdmf([0.5, 1, 4])
    check_series(open_arrays("a.xdmf"), [0.5, 1, 4])
    assert list_visible(open_arrays("a.xdmf")) == {"points", "u", "cell/points", "cell/k", "time"}
    assert list_parts(Path("a.xdmf")) == [Path("a.h5")]
    Path("a.h5").unlink()
    with pytest.raises(ValueError, match=r"its part a\.h5 is missing"):
        open_arrays("a.xdmf")


def test_tecplot_zone_with_cells_is_a_mesh():
    header = 'VARIABLES = "X", "Y", "u"\nZONE N=3, E=1, F=FEPOINT, ET=TRIANGLE\n'
    Path("a.dat").write_text(header + "0 0 1\n1 0 2\n0 1 3\n1 2 3\n")
    assert_array_equal(open_arrays("a.dat")["u"].load(), [1, 2, 3])


def write_foam_file(path, foam_class, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"FoamFile\n{{ version 2.0; format ascii; class {foam_class}; object {path.name}; }}\n{content}\n")


def write_foam_case(directory, scheme):
    """Write two unit cubes along x, where p is the time in the first and twice that in the second."""
    points = " ".join(f"({x} {y} {z})" for z in (0, 1) for y in (0, 1) for x in (0, 1, 2))
    internal, inlet = ["1 4 10 7"], ["0 6 9 3"]
    walls = ["2 5 11 8", "0 1 7 6", "3 9 10 4", "0 3 4 1", "6 7 10 9", "1 2 8 7", "4 10 11 5", "1 4 5 2", "7 8 11 10"]
    faces = internal + inlet + walls
    patches = "inlet { type patch; nFaces 1; startFace 1; } walls { type wall; nFaces 9; startFace 2; }"
    for name, (foam_class, content) in {
        "points": ("vectorField", f"12({points})"),
        "faces": ("faceList", f"11({' '.join(f'4({face})' for face in faces)})"),
        "owner": ("labelList", "11(0 0 1 0 0 0 0 1 1 1 1)"),
        "neighbour": ("labelList", "1(1)"),
        "boundary": ("polyBoundaryMesh", f"2({patches})"),
    }.items():
        write_foam_file(directory / "constant/polyMesh" / name, foam_class, content)
    write_foam_file(directory / "system/controlDict", "dictionary", "deltaT 1; writeControl timeStep; writeInterval 1;")
    write_foam_file(directory / "system/fvSchemes", "dictionary", f"ddtSchemes {{ default {scheme}; }}")
    for time in (0, 20, 100):
        field = f"dimensions [0 2 -2 0 0 0 0]; internalField nonuniform List<scalar> 2({time} {2 * time});"
        boundary = "boundaryField { inlet { type fixedValue; value uniform 7; } walls { type zeroGradient; } }"
        write_foam_file(directory / str(time) / "p", "volScalarField", f"{field}\n{boundary}")


@pytest.mark.parametrize("path", ["case", "case/case.foam"])
def test_steady_foam_case_is_its_latest_time(path):
    write_foam_case(Path("case"), "steadyState")
    if path != "case":
        Path(path).touch()
        assert Path("case/100") in list_parts(Path(path))
    arrays = open_arrays(path)
    assert_array_equal(arrays["cell/p"].load(), [100, 200])
    assert_array_equal(arrays["inlet/cell/p"].load(), [7])
    assert_allclose(arrays["cell/points"].load()[:, 0], [0.5, 1.5])
    assert_allclose(arrays["walls/points"].meshes[0]().cell_sizes, [1] * 9)
    assert_array_equal(open_arrays(path, trajectory=("cell/p",))["cell/p"].load()[:, 0], [0, 20, 100])


def test_transient_foam_case_is_a_series_unless_pairs_are_named():
    write_foam_case(Path("case"), "Euler")
    assert_array_equal(open_arrays("case")["time"].load(), [0, 20, 100])
    assert_array_equal(open_arrays("case", output=("cell/p",))["cell/p"].load(), [100, 200])


def test_decomposed_foam_case():
    write_foam_case(Path("case/processor0"), "steadyState")
    Path("case/processor0/system").rename("case/system")
    Path("case/constant").mkdir()
    assert_array_equal(open_arrays("case")["cell/p"].load(), [100, 200])
