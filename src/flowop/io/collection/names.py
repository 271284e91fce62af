"""The numbers and words in file names: their order, and the parameters that they state."""

import re
from collections.abc import Iterable, Sequence

Number = int | float
_DIGITS = r"\d+(?:[.p]\d+)?(?:[eE][-+]?\d+)?"
# In a dotted date or version, such as 2020.01.15, no dot is a decimal point.
_NUMBER = re.compile(rf"(?P<dotted>\d+(?:\.\d+){{2,}})|(?P<sign>[-+]?)(?P<digits>{_DIGITS})")
_WORD = r"[^\W\d_]+"
_SPELLED_SIGN = re.compile(r"[_= ](?:(?P<minus>m|n|neg|minus)|p|pos|plus)(?=\d)")
_IDENTIFIER = re.compile(
    r"(?i)((case|run|design|sample|sim(ulation)?|file|mesh|model|geometry|geom?|variant|job|experiment|specimen|dp)"
    r"[ _.-]?(id|no\.?|nr|num(ber)?|name|index|idx|path|#)?|design[ _]point|id|name|key|path|directory|dir|folder)"
)


def is_identifier_name(name: str) -> bool:
    """Return whether a header or a word announces the name or the number of a case, and not a quantity."""
    return bool(_IDENTIFIER.fullmatch(name.strip()))


def find_signed_words(labels: Iterable[str]) -> set[str]:
    """Return the words that a number follows directly in some label. After these, a hyphen is a minus sign."""
    words = {word for label in labels for word in re.findall(rf"({_WORD})\+?\d", label)}
    return {word for word in words if not is_identifier_name(word)}


def split_numbers(label: str, signed_words: Iterable[str] = ()) -> list[str | Number]:
    """Return text and numbers in alternation, starting and ending with text.

    >>> split_numbers("wing_aoa=-2.5_Re1e6"), split_numbers("run-1-5"), split_numbers("aoa-4", {"aoa"})
    (['wing_aoa=', -2.5, '_Re', 1000000.0, ''], ['run-', 1, '-', 5, ''], ['aoa', -4, ''])
    """
    tokens: list[str | Number] = []
    position = 0
    for match in _NUMBER.finditer(label):
        text, position = label[position : match.start()], match.end()
        if match["dotted"]:
            for index, digits in enumerate(match["dotted"].split(".")):
                tokens += ["." if index else text, int(digits)]
            continue
        sign, digits = match["sign"], match["digits"]
        follows_separator = not label[: match.start()][-1:].isalnum()
        if sign == "-" and not follows_separator and re.split(r"[\W\d_]", text)[-1] not in signed_words:
            text, sign = text + sign, ""
        tokens += [text, int(sign + digits) if digits.isdecimal() else float(sign + digits.replace("p", "."))]
    return [*tokens, label[position:]]


def list_numbers(label: str, signed_words: Iterable[str] = ()) -> list[Number]:
    return [token for token in split_numbers(label, signed_words) if not isinstance(token, str)]


def _replace_spelled_signs(label: str) -> str:
    return _SPELLED_SIGN.sub(lambda match: "_-" if match["minus"] else "_", label)


def normalize_signs(labels: Sequence[str]) -> list[str]:
    """Write aoa_m4 as aoa_-4, if that makes it a member of a series such as aoa_0, aoa_4."""
    templates = set(map(remove_numbers, labels))
    if len(templates) == 1:
        return list(labels)
    signed = [_replace_spelled_signs(label) for label in labels]
    return [new if remove_numbers(new) in templates else old for old, new in zip(labels, signed, strict=True)]


def list_readings(labels: Sequence[str]) -> list[list[str]]:
    """Return the labels, and then respell them for each other way to read their signs and decimal marks.

    >>> list_readings(["aoa-4", "aoa-1_5"])
    [['aoa-4', 'aoa-1_5'], ['aoa-4', 'aoa-1.5'], ['aoa_-4', 'aoa_-1_5'], ['aoa_-4', 'aoa_-1.5']]
    """

    def mark_sign(match: re.Match[str]) -> str:
        return match[0] if is_identifier_name(match[1]) else f"{match[1]}_-"

    signed = [re.sub(rf"({_WORD})-(?=\d)", mark_sign, _replace_spelled_signs(label)) for label in labels]
    attached = [re.sub(r"(?<=[^\W\d_])(m|neg)(?=\d)", "_-", label) for label in signed]
    readings = (
        tuple(re.sub(r"(\d+)[_,-](\d+)", r"\1.\2", label) if has_decimals else label for label in reading)
        for reading in (normalize_signs(labels), signed, attached)
        for has_decimals in (False, True)
    )
    return [list(reading) for reading in dict.fromkeys(readings)]


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Sort by the values of the numbers, so that case_2 precedes case_10, and -0.5 precedes 0.25."""
    labels = list(labels)
    signed_words = find_signed_words(labels)
    signed = dict(zip(labels, normalize_signs(labels), strict=True))
    return sorted(labels, key=lambda label: (split_numbers(signed[label], signed_words), label))


def remove_numbers(label: str) -> str:
    """Return what the labels of a numbered series have in common.

    >>> remove_numbers("case_12/u_-0.5"), remove_numbers("007")
    ('case/u', '')
    """
    parts = (re.sub(rf"[_\- =]?[-+]?{_DIGITS}", "", part).strip("_-. ") for part in label.split("/"))
    return "/".join(filter(None, parts))


def list_varying_numbers(labels: Sequence[str]) -> list[list[Number]]:
    """Return each label's number, for each position at which the labels differ. A repeated number counts once."""
    signed_words = find_signed_words(labels)
    rows = [list_numbers(label, signed_words) for label in labels]
    count = min(map(len, rows))
    columns = dict.fromkeys(tuple(row[index] for row in rows) for index in range(-count, 0))
    return [list(column) for column in columns if len(set(column)) > 1 or len(labels) == 1]


def find_number_suffix(label: str, name: str) -> str:
    """Return the text after the number of the parameter `name`.

    >>> find_number_suffix("load_5.5kN_Re1e5", "load"), find_number_suffix("load_5.5kN_Re1e5", "Re")
    ('kN_Re1e5', '')
    """
    matches = re.findall(rf"(?<![^\W\d_]){re.escape(name)}[_\- =]?[-+]?{_DIGITS}([^/]*)", label)
    return matches[-1] if matches else ""


def parse_parameters(label: str, signed_words: Iterable[str] = ()) -> dict[str, Number | str]:
    """Return the values that a path states, by the word before each.

    >>> parse_parameters("Re100/wing_aoa=-2.5_k1=3_material=steel")
    {'Re': 100, 'aoa': -2.5, 'k1': 3, 'material': 'steel'}
    """
    parameters: dict[str, Number | str] = {}
    assignment = re.compile(rf"({_WORD}\d*)=(?:([-+]?{_DIGITS})|({_WORD}[^\W_]*))")
    for part in label.split("/"):
        tokens = split_numbers(assignment.sub("/", part), signed_words)
        for text, number in zip(tokens[::2], tokens[1::2], strict=False):
            if match := re.search(rf"({_WORD})[_\- ]?$", str(text)):
                parameters[match[1]] = number
        for name, digits, word in assignment.findall(part):
            parameters[name] = word or split_numbers(digits)[1]
    return parameters
