"""A user's data, listed, checked and split."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adawarp_monai.training.workflow import flag
from adawarp_monai.workflows.own_data.listing import Listing, Pair, read_listing, some
from adawarp_monai.workflows.own_data.split import Splitter, grouped, pairs_within_subjects
from adawarp_monai.workflows.own_data.survey import digest, survey

logger = logging.getLogger(__name__)


class OwnData:
    """Reads every file once, and raises with all bad cases together.

    Args:
        dataset_dir: a CSV of pairs, a Learn2Reg JSON or a folder of scans.
        validation_share: of the subjects, where the source lists no validation pairs. 1 is for scoring alone.
        pairing: for scans that come unpaired: `"within"` or `"across"` subjects, or `"auto"`.
        subject_pattern: a regular expression, whose match in a scan's path, or its group, names the subject.
        labels: whether label maps are opened.
        skip_bad: go on without the bad cases.
    """

    def __init__(
        self,
        dataset_dir: str,
        validation_share: float = 0.2,
        pairing: str = "auto",
        subject_pattern: str | None = None,
        labels: Any = True,
        skip_bad: Any = False,
    ) -> None:
        if dataset_dir is None or not str(dataset_dir).strip():
            raise ValueError("This config needs --dataset_dir: a CSV of pairs, a Learn2Reg JSON or a folder of scans.")
        if pairing not in ("auto", "within", "across"):
            raise ValueError(f"pairing must be auto, within or across, got {pairing!r}.")
        if not isinstance(validation_share, int | float) or not 0 < validation_share <= 1:
            raise ValueError(f"validation_share must lie between 0 and 1, got {validation_share!r}.")
        self.source, self.skip_bad = Path(str(dataset_dir)).expanduser().absolute(), flag(skip_bad)
        self.name, self.skipped, self.summary = self.source.resolve().name, list[str](), ""
        listing = read_listing(self.source, flag(labels), subject_pattern)
        self.facts, faults = survey(listing.scans)
        self.faults, self.notes = listing.faults + faults, listing.notes
        listing.validation = self._sound(listing.validation)
        if listing.pairs is None:
            self._pair(listing, pairing)
        elif pairing != "auto":
            raise ValueError(f"{self.source} lists its own pairs, so pairing cannot be {pairing!r}.")
        else:
            listing.pairs = self._sound(listing.pairs)
        self.report(self.faults)
        if not self.facts or listing.pairs == []:
            raise ValueError(f"{self.source} gives no pair of sound, different scans.")
        splitter = Splitter(listing, self.facts, validation_share)
        self.split, self.people = splitter.split(), splitter.people
        used = [entry for side in self.split.sides.values() for entry in side]
        self.used = [self.facts[entry] for entry in used]
        self.labels = sorted({value for facts in self.used for value in facts.labels})
        self._note_oddities()

    def report(self, faults: Sequence[str]) -> None:
        listed = "".join(f"\n  {fault}" for fault in faults)
        if faults and not self.skip_bad:
            raise ValueError(
                f"Bad cases in {self.source} ({len(faults)}):{listed}\n"
                "Repair them, or leave them out with --skip-bad (--skip_bad true for the bundle)."
            )
        if faults:
            logger.warning("Leaving out bad cases (%d):%s", len(faults), listed)
            self.skipped += faults

    def fingerprint(self) -> str:
        """Changes with any scan, label, pairing or side."""
        pairs = self.split.validation, self.split.pairs, [[scan] for scan in self.split.scans]
        return digest([[[self.facts[entry].content for entry in pair] for pair in part] for part in pairs])

    def describe(self) -> dict[str, str]:
        lines = {"Data": str(self.source)}
        for (side, scans), pairs in zip(
            self.split.sides.items(), (self.split.pairs, self.split.validation), strict=True
        ):
            people = {self.people[scan] for scan in scans if scan in self.people}
            known = all(scan.subject for scan in scans)
            lines[side.capitalize()] = (
                f"{f'{len(pairs)} pairs' if pairs else 'any two'} of {len({scan.image for scan in scans})} scans "
                f"({len({scan.image for scan in scans if scan.label})} labelled)" + f", {len(people)} subjects" * known
            )
        example = (self.split.pairs or self.split.validation)[0]
        lines["A pair"] = " and ".join(str(entry.image) for entry in example)
        lines["Subjects"] = some(sorted({scan.subject for scan in self.facts} - {""})) or "not named"
        return lines | {"Labels": some(self.labels) or "none"}

    def _pair(self, listing: Listing, pairing: str) -> None:
        subjects = grouped(self.facts, lambda scan: scan.subject)
        alone = [scans[0].image for scans in subjects if len(scans) == 1]
        if pairing == "within" or (pairing == "auto" and 2 * len(alone) < len(subjects)):
            listing.pairs = self._sound(pairs_within_subjects(list(self.facts), self.facts))
            if alone:
                self.notes.append(f"Left out, as the only scan of its subject: {some(alone)}.")

    def _sound(self, pairs: Sequence[Pair]) -> list[Pair]:
        sound = []
        for fixed, moving in pairs:
            first, second = self.facts.get(fixed), self.facts.get(moving)
            if first is None or second is None:
                continue
            if first.voxels == second.voxels and first.grid.matches(second.grid):
                self.faults.append(f"{fixed.image} and {moving.image} are the same image, so they make no pair.")
            elif first.labels and second.labels and not first.labels & second.labels:
                self.faults.append(f"{fixed.label} and {moving.label} have no label in common.")
            else:
                sound.append((fixed, moving))
        return sound

    def _note_oddities(self) -> None:
        if gaps := sorted({entry.image for entry, facts in self.facts.items() if facts.has_gaps}):
            self.notes.append(f"NaN or infinite voxels count as background in {some(gaps)}.")
        if any(facts.is_ct for facts in self.used) and (
            others := [e.image for e, f in self.facts.items() if f.range[0] >= 0]
        ):
            self.notes.append(f"Some scans are CT in Hounsfield units, and these are not: {some(others)}.")
        twins = [{scan.image for scan in scans} for scans in grouped(self.facts, lambda scan: self.facts[scan].voxels)]
        if copies := [" = ".join(sorted(image.name for image in images)) for images in twins if len(images) > 1]:
            self.notes.append(f"Copies, which count as one subject: {some(copies)}.")
        if halves := [a.image for a, b in self.split.pairs + self.split.validation if bool(a.label) != bool(b.label)]:
            self.notes.append(f"Only one scan has labels, so they go unused, in the pairs of {some(halves)}.")
