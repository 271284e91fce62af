"""Which arrays could be inputs and outputs, and whether the file gives evidence for one choice."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

from flowop.data.axes import MAX_DEFAULT_CHANNELS
from flowop.data.labelled import LabelledArray
from flowop.data.statistics import AxisStatistics
from flowop.data.units import split_header
from flowop.io.catalog import Catalog
from flowop.io.collection.members import get_split
from flowop.io.collection.names import is_identifier_name
from flowop.io.inspection.relations import find_relation
from flowop.messages import format_names

MAX_RELATED_ARRAYS = 24
ONE_RECORD = "one record, with no sample axis"
_INPUT = r"inputs?"
_OUTPUT = r"outputs?|targets?|labels?|sol(ution)?s?|responses?|results?"
_LIKELY_INPUT = r"x|a|f|mu|coeff?(icient)?s?|sources?|loads?|forcing|param(eter)?s?|ic|u0|initial|rhs"
_LIKELY_OUTPUT = r"y|u"
_PARAMETER = (
    r"length|width|height|thickness|radius|diameter|angle|aoa|alpha|mach|re|reynolds|speed|viscosity|nu|"
    + _LIKELY_INPUT
)
_RESULT = (
    r"c[dlmpf]|drag|lift|force|moment|torque|loss|drop|max(imum)?|min(imum)?|mean|avg|peak|stress|deflection|"
    r"efficiency|residuals?|error|iterations?|runtime|converged|status|" + _OUTPUT
)
_MESH_INPUT = r"normals?|sdf|distance|mask|material|region|conductivity|permeability|area|ids?|" + _LIKELY_INPUT
_POINTS = r"points?|pts|coords?|coordinates?|nodes|pos(itions?)?|vertices|xyz?|grid|mesh"
_CELLS = r"tri(s|ang\w*)?|tet(s|ra\w*)?|cells|elem(ent)?s?|conn\w*|faces"
_TIMES = r"t|times?"
_FILLER = r"train(ing)?|test(ing)?|val|data|samples?|fields?|values?|array|grid|"


def _list_words(name: str) -> list[str]:
    last_part = split_header(name)[0].rpartition("/")[2]
    return re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", last_part).lower())


def _has_word(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in _list_words(name))


def _is_called(name: str, pattern: str) -> bool:
    """Return whether the name is one of the words, apart from words such as `train` and `data`."""
    return _has_word(name, pattern) and all(re.fullmatch(f"{pattern}|{_FILLER}", word) for word in _list_words(name))


def _is_field(array: LabelledArray) -> bool:
    return bool(array.coordinates) or sorted([1, 1, *array.shape])[-2] > MAX_DEFAULT_CHANNELS


class Candidates:
    """The visible arrays by their shortest names, sorted into times, coordinates, cells and variables."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.arrays = {
            self._shorten(name): array
            for name, array in catalog.visible.items()
            if name not in catalog.coordinate_names and array.size > 1 and (array.is_numeric or array.is_text)
        }
        if any(get_split(name) == "tra" for name in self.arrays):
            self.arrays = {name: array for name, array in self.arrays.items() if get_split(name) in ("", "tra")}
        self.parameters = [name for name in map(self._shorten, catalog.parameter_names) if name in self.arrays]
        plain = {name: array for name, array in self.arrays.items() if not array.coordinates and not array.table}
        self.times = [name for name in plain if _is_called(name, _TIMES)]
        self.cells = [name for name, array in plain.items() if _is_called(name, _CELLS) and array.ndim in (2, 3)]
        self.points = [name for name in plain if _is_called(name, _POINTS) and name not in ("x", *self.times)][:1]
        edges = [name for name, array in plain.items() if _has_word(name, "edges?") and array.values.dtype.kind in "iu"]
        others = [name for name in self.arrays if name not in (*self.times, *self.cells, *self.points, *edges)]
        letters = [name for name in plain if name.lower() in ("x", "y", "z")]
        is_axis = any(plain[name].size == max(plain[name].shape) for name in letters) and len(others) > len(letters)
        if not self.points and (is_axis or (len(letters) > 1 and len(others) > len(letters))):
            self.points = letters
        self.variables = [name for name in others if name not in self.points and not is_identifier_name(name)]
        self.fields = [name for name in self.variables if self.arrays[name].is_numeric and _is_field(self.arrays[name])]

    def _shorten(self, name: str) -> str:
        ending = name if self.catalog.arrays[name].table else name.rpartition("/")[2]
        return ending if self.catalog.find_names(ending) == [name] else name

    @cached_property
    def relations(self) -> list[tuple[str, str, str]]:
        """Each pair of variables of which one gives the other away, with the phrase that says how."""
        relations = []
        for first, second in combinations(self.variables[:MAX_RELATED_ARRAYS], 2):
            is_same_field = f"cell/{first}" == second and self.arrays[second].coordinates
            phrase = "is the cell data of" if is_same_field else find_relation(self.arrays[second], self.arrays[first])
            relations += [(second, phrase, first)] if phrase else []
        return relations

    @property
    def has_varying_meshes(self) -> bool:
        arrays = self.catalog.visible.values()
        return any(len(array.meshes) > 1 for array in arrays)

    def _has_time_axis(self, name: str) -> bool:
        array = self.arrays[name]
        frame_counts = {max(self.arrays[times].shape) for times in self.times}
        return array.find_axis("time") is not None or (array.ndim > 2 and not frame_counts.isdisjoint(array.shape[1:]))

    @property
    def timed_fields(self) -> list[str]:
        return [name for name in self.fields if self._has_time_axis(name)]

    def describe_single_record(self) -> str | None:
        """Return a sentence if labels, or the sizes of the times and the coordinates, leave no axis for samples."""
        names = self.fields or self.variables
        if not names or any(self.arrays[name].find_axis("sample") is not None for name in self.fields):
            return None
        arrays = [self.arrays[name] for name in names]
        sizes = [max(self.arrays[name].shape) for name in (*self.times[:1], *self.points)]
        if all(dimension.kind not in (None, "sample") for array in arrays for dimension in array.dimensions):
            return f"The data is {ONE_RECORD}."
        if self.times and all(
            sorted(size for size in array.shape if size > MAX_DEFAULT_CHANNELS) == sorted(sizes) for array in arrays
        ):
            return f"The axes match {format_names([self.times[0], *self.points])}: the data is {ONE_RECORD}."
        columns = [array for array in arrays if array.table and array.is_numeric and array.shape[0] > 50]
        if columns and not any(AxisStatistics(array.values).compute_roughness(0) > 0.05 for array in columns):
            return f"The rows vary smoothly: if they are time steps or points, the table is {ONE_RECORD}."
        return None

    def _choose_by_names(self) -> tuple[list[str], list[str]]:
        """Return the inputs and the outputs, if the names say so for every variable."""
        inputs = [name for name in self.variables if _has_word(name, _INPUT) and not _has_word(name, _OUTPUT)]
        outputs = [name for name in self.variables if _has_word(name, _OUTPUT) and not _has_word(name, _INPUT)]
        rest = [name for name in self.variables if name not in (*inputs, *outputs)]
        inputs += [name for name in rest if _is_called(name, _LIKELY_INPUT if name in self.fields else _PARAMETER)]
        rest = [name for name in rest if name not in inputs]
        is_table_of_responses = len(rest) == 1 and rest == self.fields and self.arrays[rest[0]].table
        if not outputs and len(rest) == 1 and (is_table_of_responses or _is_called(rest[0], _LIKELY_OUTPUT)):
            outputs, rest = rest, []
        return ([], []) if rest else (inputs, outputs)

    def _choose_by_join(self) -> tuple[list[str], list[str]]:
        """Return the parameters of each case, and the results in its file, unless a name suggests another role."""
        copies = {copy for copy, _, original in self.relations if original in self.fields}
        outputs = [name for name in self.fields if name not in copies and name not in self.parameters]
        are_on_meshes = all(self.arrays[name].coordinates for name in outputs)
        is_doubtful = any(_has_word(name, _RESULT) for name in self.parameters) or any(
            _has_word(name, _MESH_INPUT) and not _has_word(name, "[xyz]") for name in outputs
        )
        has_others = set(self.variables) - {*self.parameters, *outputs, *copies}
        if is_doubtful or has_others or not (are_on_meshes or len(outputs) == 1):
            return [], []
        return [name for name in self.parameters if _is_informative(self.arrays[name])], outputs

    def choose_roles(self) -> tuple[dict[str, Any], str] | None:
        """Return the options that the file gives evidence for, and that evidence."""
        if len(self.variables) > MAX_RELATED_ARRAYS:
            return None
        points = tuple(self.points)
        is_state = (
            len(self.fields) == 1
            and self.fields == self.timed_fields
            and not _has_word(self.fields[0], f"{_INPUT}|f|forcing|source")
        )
        constants = [name for name in self.variables if name not in self.fields]
        if is_state and all(name in self.parameters and not _has_word(name, _RESULT) for name in constants):
            roles = {"trajectory": tuple(self.fields), "parameters": tuple(constants), "input_points": points}
            return roles, "The only field has a time axis."
        inputs, outputs = self._choose_by_join() if self.parameters else ([], [])
        evidence = "Each case has parameters and results."
        if not inputs or not outputs:
            (inputs, outputs), evidence = self._choose_by_names(), "The names say which arrays are inputs and outputs."
        if not inputs or not outputs or self._are_related(inputs, outputs):
            return None
        is_on_points = self.arrays[inputs[0]].shape[:2] == self.arrays[outputs[0]].shape[:2]
        roles = {
            "input": tuple(inputs),
            "output": tuple(outputs),
            "input_points" if is_on_points else "output_points": points,
        }
        return roles | ({"cells": self.cells[0]} if self.cells and points else {}), evidence

    def _are_related(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        pairs = [{first, second} for first, _, second in self.relations]
        return any(not pair.isdisjoint(inputs) and not pair.isdisjoint(outputs) for pair in pairs)


def _is_informative(array: LabelledArray) -> bool:
    """A constant is no input, and neither is text whose entries mostly differ, as comments and dates do."""
    values = array.load()
    is_free_text = array.is_text and 2 * len(set(values.ravel().tolist())) > array.size
    return not is_free_text and bool((values != values[:1]).any())
