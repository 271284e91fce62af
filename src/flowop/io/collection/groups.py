"""Gather the samples that one file holds in numbered groups or in a list."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from flowop.io.collection.members import Member, Request, hide_array, rename_arrays
from flowop.io.collection.names import remove_numbers, sort_labels
from flowop.io.collection.stacking import stack_members

MIN_UNNUMBERED_GROUPS = 5
Family = dict[str, dict[str, str]]
"""For each sibling group, the full name of each array by its name within the group."""


def _find_families(names: Iterable[str]) -> dict[tuple[str, str], Family]:
    """Return the sibling groups that hold samples, by their parent and their common stem."""
    tree: dict[str, Family] = defaultdict(lambda: defaultdict(dict))
    for name in names:
        parts = name.split("/")
        for depth, part in enumerate(parts):
            tree["/".join(parts[:depth])][part]["/".join(parts[depth + 1 :])] = name
    families: dict[tuple[str, str], Family] = defaultdict(dict)
    for parent, children in tree.items():
        groups = [content for content in children.values() if "" not in content]
        are_alike = len(groups) >= MIN_UNNUMBERED_GROUPS and all(group.keys() == groups[0].keys() for group in groups)
        are_named = are_alike and len(set(map(remove_numbers, children))) >= MIN_UNNUMBERED_GROUPS
        for child in sort_labels(children):
            if child.isdecimal() or ("" not in children[child] and (are_named or child[-1:].isdecimal())):
                families[parent, "" if are_named else remove_numbers(child)][child] = children[child]
    return {key: family for key, family in families.items() if len(family) > 1 or not key[1]}


def gather_groups(source: Member, request: Request) -> Member:
    """Add an array u for the arrays 0000/u, 0001/u, … or for the list u/0, u/1, …"""
    arrays = source.arrays
    families = _find_families(arrays) if source.kind == "arrays" else {}
    family_counts = Counter(parent for parent, _ in families)
    result, gathered_names = dict(arrays), set[str]()
    for (parent, stem), family in sorted(families.items(), key=lambda entry: len(entry[0][0])):
        names = [name for content in family.values() for name in content.values()]
        if not gathered_names.isdisjoint(names):
            continue
        gathered_names.update(names)
        members = []
        for child, content in family.items():
            inner_names = {name: inner for inner, name in content.items()}
            members.append(Member(child, rename_arrays({name: arrays[name] for name in inner_names}, inner_names)))
        is_list = all(list(content) == [""] for content in family.values())
        is_short_list = is_list and len(family) < MIN_UNNUMBERED_GROUPS
        result |= {name: hide_array(arrays[name], not is_short_list) for name in names}
        group_request = replace(request, options=replace(request.options, each="sample")) if is_list else request
        block = stack_members(parent, members, group_request, are_groups=True)
        prefix = [parent, stem * (family_counts[parent] > 1)]
        full_names = {inner: "/".join(filter(None, [*prefix, inner])) for inner in block.arrays}
        for name, array in rename_arrays(block.arrays, full_names).items():
            result.setdefault(name, hide_array(array, is_short_list))
    has_groups = any(not array.hidden for name, array in result.items() if name not in arrays)
    return replace(source, arrays=result, has_groups=has_groups)
