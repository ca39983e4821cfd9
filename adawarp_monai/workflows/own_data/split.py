"""Pairing scans, and holding some out, with no subject on both sides."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from scipy.cluster.hierarchy import DisjointSet

from adawarp_monai.workflows.own_data.listing import Entry, Listing, Pair
from adawarp_monai.workflows.own_data.survey import Facts

Item = TypeVar("Item")


@dataclass
class Split:
    """Training has either `pairs`, or `scans` of which any two make a pair."""

    validation: list[Pair]
    pairs: list[Pair] = field(default_factory=list)
    scans: list[Entry] = field(default_factory=list)

    @property
    def sides(self) -> dict[str, list[Entry]]:
        training = self.scans or [entry for pair in self.pairs for entry in pair]
        validation = [entry for pair in self.validation for entry in pair]
        return {"training": list(dict.fromkeys(training)), "validation": list(dict.fromkeys(validation))}


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def pairs_within_subjects(scans: Sequence[Entry], facts: Mapping[Entry, Facts]) -> list[Pair]:
    """Each subject's first scan with each of its others."""
    subjects = grouped(scans, lambda scan: scan.subject)
    return [(first, scan) for first, *rest in subjects for scan in rest if facts[scan].voxels != facts[first].voxels]


class Splitter:
    """Scans are one person's if they have the same subject or the same voxels.

    Choices go by content, so the order of a list and the place of its files change nothing.
    """

    def __init__(self, listing: Listing, facts: Mapping[Entry, Facts], share: float) -> None:
        self.listing, self.facts, self.share = listing, facts, share
        self.scans = sorted((scan for scan in facts if scan.image != listing.template), key=self._order)
        self.people = self._joined([])

    def split(self) -> Split:
        listing, pairs = self.listing, sorted(self.listing.pairs or [], key=lambda pair: list(map(self._order, pair)))
        if listing.validation:
            return self._without(listing.validation, pairs)
        if listing.pairs is None:
            people = [max(scans, key=lambda scan: bool(scan.label)) for scans in grouped(self.scans, self.people.get)]
            held = self._hold_out(people, lambda scan: bool(scan.label), least=2)
            rings = grouped(held, lambda scan: bool(scan.label))
            rings = rings if min(map(len, rings)) > 1 else [sorted(held, key=lambda scan: bool(scan.label))]
            return self._without([(ring[n - 1], ring[n]) for ring in rings for n in range(len(ring))], pairs)
        linked = self._joined(pairs)
        families = grouped(pairs, lambda pair: linked.get(pair[0]) or linked[pair[1]])
        if len(families) == 1 and self.share < 1:
            return self._cut(pairs)
        families.sort(key=lambda family: 2 * len(family) > len(pairs))  # most of the data is never held out
        chosen = self._hold_out(families, lambda family: any(a.label and b.label for a, b in family), least=1)
        return self._without([pair for family in chosen for pair in family], pairs)

    def _cut(self, pairs: list[Pair]) -> Split:
        """Pairs that link everyone, as in a list of all pairs of subjects. Those across the cut go unused."""
        count, held = len(set(self.people.values())), set[str | None]()
        if all(scan.subject for scan in self.scans):
            while len(held) < max(2, round(self.share * count)) <= count - 2:
                touched = [{self.people.get(entry) for entry in pair} for pair in pairs]
                held |= min((people for people in touched if not people <= held), key=lambda p: len(p - held))
        split = self._without([pair for pair in pairs if all(self.people.get(e) in held for e in pair)], pairs)
        if not split.validation or not split.pairs:
            raise ValueError(
                "Shared files or subjects link all of the pairs, so none can be held out for validation. Add other "
                "subjects. If the scans are of different people, say whose they are: in a column `subject` for "
                "pairs with one atlas, and otherwise in `fixed_subject` and `moving_subject`."
            )
        if unused := len(pairs) - len(split.pairs) - len(split.validation):
            self.listing.notes.append(f"Left out: {unused} pairs of a training subject with a validation subject.")
        return split

    def _hold_out(self, groups: list[Item], labelled: Callable[[Item], bool], least: int) -> list[Item]:
        """Each side gets its share of the labelled groups, if they are enough for both."""
        if len(groups) < (least if self.share == 1 else 2 * least):
            raise ValueError(
                f"The scans are of {len(groups)} subjects, and training and validation need {least} each. "
                "If the files' names were misread, give a subject pattern, or list the pairs in a CSV."
            )

        def portion(total: int) -> int:
            return total if self.share == 1 else min(max(least, round(self.share * total)), total - least)

        marked, plain = ([group for group in groups if labelled(group) == wanted] for wanted in (True, False))
        taken = portion(len(marked)) if len(marked) >= 2 * least else 0
        return (marked[:taken] + plain + marked[taken:])[: portion(len(groups))]

    def _without(self, validation: list[Pair], pairs: list[Pair]) -> Split:
        held = {self.people[entry] for pair in validation for entry in pair if entry in self.people}
        if self.listing.pairs is None:
            return Split(validation, scans=[scan for scan in self.scans if self.people[scan] not in held])
        return Split(validation, [pair for pair in pairs if not held & {self.people.get(entry) for entry in pair}])

    def _joined(self, pairs: Sequence[Pair]) -> dict[Entry, str]:
        """A name for each scan's group, in which `pairs` also join their two scans."""
        groups = DisjointSet(self.facts[scan].voxels for scan in self.scans)
        links = [*grouped((scan for scan in self.scans if scan.subject), lambda scan: scan.subject), *pairs]
        for link in links:
            members = [self.facts[scan].voxels for scan in link if scan.image != self.listing.template]
            for member in members:
                groups.merge(members[0], member)
        return {scan: groups[self.facts[scan].voxels] for scan in self.scans}

    def _order(self, scan: Entry) -> tuple[str, str]:
        return self.facts[scan].voxels, self.facts[scan].content
