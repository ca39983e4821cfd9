"""What the names of files say: whose scan each is, and which label map belongs to it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath

Words = tuple[str, ...]

_SUFFIX = re.compile(r"\.(nii\.gz|nii|nrrd|nhdr|mha|mhd|mgh|mgz|png|tiff?|dcm)$", re.IGNORECASE)
_NAMED_SUBJECT = re.compile(
    r"(?<![a-z])(?:sub-([a-z\d]+)|(?:subject|subj|sub|patient|pat|participant|case)[-_ ]?(\d+))"
    r"|_(\d{4})_\d{4}\.nii"  # Learn2Reg's subject and modality
)
_MASK = re.compile(r"masks?(tr|ts)?")
_LABEL = re.compile(rf"gt|d?segs?|aseg|segmentations?|label(s|map)?(tr|ts)?|groundtruth|annotations?|{_MASK.pattern}")
_CONTAINER = re.compile(r"(images?|imgs?)(tr|ts)?|scans|inputs?|volumes?|(raw)?data|nifti|derivatives|anat")
_NOT_A_SUBJECT = re.compile(
    rf"{_CONTAINER.pattern}|train(ing)?|test(ing)?|val(idation)?|site[a-z]?\d*|cent(er|re)\d*"
    r"|(ses|session|visit|frame|phase|time|tp|run|day|week|month|year)\d*|t\dw?|t1c?e?|flair|pd|ct|cbct|mri?|pet"
    r"|ed|es|pre|post|baseline|followup|fixed|moving|insp|exp|inhale|exhale"
)
_NUMBERED = re.compile(r"\b(ses|session|visit|frame|phase|time|tp|run|day|week|month|year|site|center|centre) (?=\d)")
_JOINT = re.compile(r"(?<=[a-z]{3})(?=\d+$)|(?<=\d\d)(?=[a-z]$)")  # in anna2 and 017b


def _words(path: PurePath) -> Words:
    text = " ".join(re.findall(r"[^\W_]+", _SUFFIX.sub("", path.as_posix()).lower()))
    return tuple(_NUMBERED.sub(r"\1", text).replace("follow up", "followup").split())


def plain_subject(text: str) -> str:
    """Without what typing or a spreadsheet may change: letter case, spaces and leading zeros."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", " ".join(unicodedata.normalize("NFKC", text).casefold().split()))


def named_subject(path: PurePath, pattern: str | None = None) -> str:
    """The subject that a path spells out, as `sub-01` and `patient001` do, or else an empty string."""
    if pattern is not None:
        if (match := re.search(pattern, path.as_posix())) is None:
            return ""
        return match[match.lastindex or 0]
    match = _NAMED_SUBJECT.search(path.as_posix().lower())
    return "" if match is None else plain_subject(match[match.lastindex or 0])


def guess_subjects(paths: Sequence[PurePath]) -> list[str]:
    """Where no path spells one out: the first word that tells the scans apart, and names no visit or contrast.

    Taking the first errs towards joining two people, which is harmless, and not towards splitting one.
    """
    subjects = [named_subject(path) for path in paths]
    rest = {
        place: tuple(part for word in _words(path) if not _NOT_A_SUBJECT.fullmatch(word) for part in _JOINT.split(word))
        for place, path in enumerate(paths)
        if not subjects[place]
    }
    shared = 0
    while len({words[: shared + 1] for words in rest.values()}) == 1 and shared < max(map(len, rest.values())):
        shared += 1
    return [subject or " ".join(rest[place][: shared + 1]) or "unnamed" for place, subject in enumerate(subjects)]


def is_label(path: PurePath) -> bool:
    return any(map(_LABEL.fullmatch, _words(path)))


def match_labels(images: Sequence[PurePath], labels: Sequence[PurePath]) -> dict[PurePath, PurePath]:
    """Each image's label map. One that could belong to several images belongs to none."""
    structures = [path for path in labels if not any(map(_MASK.fullmatch, _words(path)))]
    owners: dict[tuple[str, Words], list[PurePath]] = defaultdict(list)
    for image in images:
        whole = _key(image)
        keys = [("path", whole), ("name", _key(PurePath(image.name)))]
        for key in keys + [("start", whole[:length]) for length in range(1, len(whole))]:
            owners[key].append(image)
    found: dict[PurePath, PurePath] = {}
    for rule in ("path", "name", "start"):
        for label in sorted(set(structures or labels).difference(found.values())):
            candidates = owners[rule, _key(PurePath(label.name) if rule == "name" else label)]
            if len(candidates) == 1:
                found.setdefault(candidates[0], label)
    return found


def _key(path: PurePath) -> Words:
    return tuple(word for word in _words(path) if not _LABEL.fullmatch(word) and not _CONTAINER.fullmatch(word))
