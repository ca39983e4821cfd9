"""The scans that a CSV of pairs, a Learn2Reg JSON or a folder holds. No voxel is read here."""

import contextlib
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from pydicom.misc import is_dicom

from adawarp_monai.datasets.learn2reg import read_document, visible
from adawarp_monai.io import nifti
from adawarp_monai.io.errors import reading
from adawarp_monai.io.images import may_be_dicom
from adawarp_monai.workflows.cohort_cases import is_learn2reg, read_cases
from adawarp_monai.workflows.own_data import names

_SIDES = ("fixed", "moving")
_EXAMPLES = 3


@dataclass(frozen=True)
class Entry:
    """One scan. `subject` is empty where nothing says whose it is."""

    image: Path
    label: Path | None = None
    subject: str = ""


Pair = tuple[Entry, Entry]  # fixed, moving


@dataclass
class Listing:
    """`pairs` is None where the source pairs nothing, and `validation` holds the pairs that it sets aside itself.

    `template` is an atlas that every subject is paired with.
    """

    scans: list[Entry]
    pairs: list[Pair] | None = None
    validation: list[Pair] = field(default_factory=list)
    template: Path | None = None
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def read_listing(source: Path, labels: bool = True, subject_pattern: str | None = None) -> Listing:
    try:
        re.compile(subject_pattern or "")
    except re.error as error:
        raise ValueError(f"The subject pattern {subject_pattern!r} is not a regular expression: {error}.") from error
    if source.is_dir():
        documents = visible(source, "*_dataset.json")
        if not documents:
            return _folder(source, labels, subject_pattern)
        if len(documents) > 1:  # as a plain folder, it would lose their splits
            raise ValueError(f"{source} holds several lists: {some([path.name for path in documents])}. Give one.")
        source = documents[0]
    elif source.is_file() and not may_be_dicom(source):
        raise ValueError(f"{source} is one scan. Give a folder of scans, a CSV of pairs or a Learn2Reg JSON.")
    return (_learn2reg if is_learn2reg(source) else _csv)(source, labels, subject_pattern)


def some(things: Sequence[object]) -> str:
    more = len(things) - _EXAMPLES
    return ", ".join(map(str, things[:_EXAMPLES])) + f" and {more} more" * (more > 0)


def _csv(path: Path, labels: bool, pattern: str | None) -> Listing:
    cases = read_cases(path)
    faults = [
        f"The row {some([*case.files.values()]) or case.name} has no {side} image."
        for case in cases
        for side in _SIDES
        if side not in case.files
    ]
    cases = [case for case in cases if all(side in case.files for side in _SIDES)]
    images = [[Path(os.path.normpath(case.files[side])) for side in _SIDES] for case in cases]
    root = Path(os.path.commonpath([image.parent for pair in images for image in pair] or [path.parent]))
    pairs: list[Pair] = []
    for case, files in zip(cases, images, strict=True):
        fixed, moving = (
            Entry(
                case.files[side],
                case.files.get(f"{side}_labels") if labels else None,
                names.plain_subject(case.subjects.get(side, ""))
                or names.named_subject(file.relative_to(root), pattern),
            )
            for side, file in zip(_SIDES, files, strict=True)
        )
        pairs.append((fixed, moving))
    listing = Listing([entry for pair in pairs for entry in pair], list(dict.fromkeys(pairs)), faults=faults)
    if unused := sorted({key for case in cases for key in case.files if key.endswith(("_mask", "points"))}):
        listing.notes.append(f"Training does not use the columns {', '.join(unused)}.")
    if not all(scan.subject for scan in listing.scans):
        listing.notes.append(
            "Where no column `subject` says otherwise, pairs that share no scan count as different people."
        )
    # Only a stated subject tells an atlas from the first frame of one patient's cine.
    if len(pairs) > 2 and all(case.subjects for case in cases):
        listing.template = min(set.intersection(*({entry.image for entry in pair} for pair in pairs)), default=None)
    if listing.template:
        listing.notes.append(f"{listing.template} is in every pair, so it counts as an atlas and not as a subject.")
    return listing


def _learn2reg(path: Path, labels: bool, pattern: str | None) -> Listing:
    document = read_document(path)
    with reading(path):
        if not isinstance(document["training"], list) or not all(isinstance(s, dict) for s in document["training"]):
            raise ValueError("each entry under 'training' must name its 'image'")
        label_of = {PurePath(scan["image"]): scan.get("label") if labels else None for scan in document["training"]}
        lists = [
            [[PurePath(pair[side]) for side in _SIDES] for pair in document.get(key) or ()]
            for key in ("training_paired_images", "registration_val", "registration_test")
        ]
    images = list(dict.fromkeys([*label_of, *(image for pairs in lists for pair in pairs for image in pair)]))
    entries = {
        image: Entry(path.parent / image, path.parent / label if (label := label_of.get(image)) else None, subject)
        for image, subject in zip(images, _subjects(images, pattern), strict=True)
    }
    training, validation, testing = ([(entries[fixed], entries[moving]) for fixed, moving in pairs] for pairs in lists)
    reserved = {entry.subject for pair in testing for entry in pair}
    training = [pair for pair in training if not reserved & {entry.subject for entry in pair}]
    scans = [entry for pair in training for entry in pair] or [entries[image] for image in label_of]
    scans = [scan for scan in scans if scan.subject not in reserved]
    return Listing([*scans, *(entry for pair in validation for entry in pair)], training or None, validation)


def _folder(root: Path, labels: bool, pattern: str | None) -> Listing:
    found = _scans_under(root)
    series = [path for path in found if _is_series(root / path)]
    maps = [path for path in found if names.is_label(path) and path not in series]
    images = sorted(set(found).difference(series, maps))
    if not images:
        raise ValueError(
            f"{root} holds no scans to train on ({len(maps)} files named as labels, {len(series)} 4D series). "
            "Scans are 2D or 3D files in NIfTI, NRRD, MetaImage, MGH, PNG or TIFF, or folders of DICOM."
        )
    label_of = names.match_labels(images, maps) if labels else {}
    subjects = _subjects(images, pattern)
    listing = Listing(
        [
            Entry(root / image, root / label_of[image] if image in label_of else None, subject)
            for image, subject in zip(images, subjects, strict=True)
        ]
    )
    if series:
        listing.notes.append(f"Left out, as 4D series: {some(series)}.")
    if labels and (unmatched := sorted(set(maps).difference(label_of.values()))):
        listing.notes.append(f"Left out, as named like labels but not the labels of any one scan: {some(unmatched)}.")
    return listing


def _subjects(images: Sequence[PurePath], pattern: str | None) -> list[str]:
    if pattern is None:
        return names.guess_subjects(images)
    subjects = [names.named_subject(image, pattern) for image in images]
    if missed := [image for image, subject in zip(images, subjects, strict=True) if not subject]:
        raise ValueError(f"The subject pattern finds no subject in {some(missed)}.")
    return subjects


def _scans_under(root: Path) -> list[PurePath]:
    """Image files, and folders of DICOM slices. Hidden files, such as the `._` twins that macOS leaves, are not."""
    found, seen = list[Path](), set[Path]()
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        seen.add(folder.resolve())
        folders[:] = sorted(f for f in folders if not f.startswith(".") and (folder / f).resolve() not in seen)
        paths = [folder / file for file in sorted(files) if not file.startswith(".") and file != "DICOMDIR"]
        found += [path for path in paths if not may_be_dicom(path)]
        if any(
            path.suffix.lower() == ".dcm" or (may_be_dicom(path) and path.is_file() and is_dicom(path))
            for path in paths
        ):
            found.append(folder)
    return [path.relative_to(root) for path in found]


def _is_series(path: Path) -> bool:
    with contextlib.suppress(Exception):  # the survey reports a damaged file, with its cause
        return nifti.is_nifti(path) and math.prod(nifti.read_header(path).get_data_shape()[3:4]) > 1
    return False
