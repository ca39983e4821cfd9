"""Listing, checking and splitting, the proposals, and the cache."""

import itertools
import json

import nibabel as nib
import numpy as np
import pytest
import torch

from adawarp_monai.training.weights import find_bundle
from adawarp_monai.transforms.preprocessing import Preprocessing
from adawarp_monai.workflows.own_data import cache
from adawarp_monai.workflows.own_data.data import OwnData
from adawarp_monai.workflows.own_data.proposal import propose
from adawarp_monai.workflows.own_data.samples import OwnAugmentation
from adawarp_monai.zoo.model import load_model
from tests.helpers import save_nifti, texture
from tests.workflows.own_data.scans import pictures, volumes

CONFIG = json.loads((find_bundle("custom") / "train.json").read_text())
AFFINE = np.diag([4.0, 4, 4, 1])


def listed(folder, rows, header="fixed,moving", **options):
    """Writes a scan for each name in the first two columns that has none."""
    for name in {name for row in rows for name in row[:2]}:
        if not (folder / f"{name}.nii").exists():
            save_nifti(folder / f"{name}.nii", texture((8, 8, 8), list(name.encode())), AFFINE)
    lines = [",".join([f"{fixed}.nii", f"{moving}.nii", *rest]) for fixed, moving, *rest in rows]
    (folder / "pairs.csv").write_text("\n".join([header, *lines]))
    return OwnData(folder / "pairs.csv", **options)


def stems(data):
    return [{scan.image.stem for scan in side} for side in data.split.sides.values()]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("link", ["column", "file", "copy", "name"])
def test_no_subject_is_on_both_sides(tmp_path, link, share):
    people = [f"patient{n}_" if link == "name" else letter for n, letter in enumerate("abcdefg")]
    rows = [(f"{p}0", f"{p}1", p) for p in people] + [(f"{p}{1 if link == 'file' else 2}", f"{p}3", p) for p in people]
    for seed, person in enumerate(people if link == "copy" else []):
        scan = nib.load(save_nifti(tmp_path / f"{person}1.nii", texture((8, 9, 10), 50 + seed), AFFINE))
        scan.as_reoriented([[2, -1], [0, 1], [1, 1]]).to_filename(tmp_path / f"{person}2.nii")
    header = "fixed,moving,Subject ID" if link == "column" else "fixed,moving,remark"
    data = listed(tmp_path, rows, header, validation_share=share)
    training, validation = ({stem[:-1] for stem in side} for side in stems(data))
    assert training and validation and not training & validation
    assert len(data.split.pairs + data.split.validation) == len(rows)
    assert stems(listed(tmp_path, rows[::-1], header, validation_share=share)) == stems(data)


def test_pairs_that_link_everyone(tmp_path):
    rows = [(a, b, a, b) for a, b in itertools.combinations("abcdef", 2)]
    with pytest.raises(ValueError, match="link all of the pairs"):
        listed(tmp_path, rows, "fixed,moving,x,y")
    training, validation = stems(listed(tmp_path, rows, "fixed,moving,fixed_subject,moving_subject"))
    assert (len(training), len(validation), len(training | validation)) == (4, 2, 6)

    rows = [("atlas", name, name) for name in "abcdef"]
    with pytest.raises(ValueError, match="link all of the pairs"):
        listed(tmp_path, rows, "fixed,moving,x")
    assert set.intersection(*stems(listed(tmp_path, rows, "fixed,moving,subject"))) == {"atlas"}


def test_a_source_that_is_not_one_list_is_named(tmp_path):
    with pytest.raises(ValueError, match="is one scan"):
        OwnData(save_nifti(tmp_path / "a.nii", texture((8, 8, 8), 0), AFFINE))
    for name in ("New", "Old"):
        (tmp_path / f"{name}_dataset.json").write_text("{}")
    with pytest.raises(ValueError, match=r"several lists: New_dataset.json, Old_dataset.json"):
        OwnData(tmp_path)


def test_a_folder_pairs_within_or_across_subjects(tmp_path):
    folder = volumes(tmp_path, 6, shape=(12, 12, 12), unlabelled=(0, 1))
    save_nifti(folder / "sub-0_cine.nii", np.zeros((4, 4, 4, 3), np.uint8), AFFINE)
    (folder / "._sub-0_ses-0.nii").write_text("left by macOS")
    within, across = OwnData(folder), OwnData(folder, pairing="across")
    assert len(within.split.pairs) == 5 and all(a.image.name[:5] == b.image.name[:5] for a, b in within.split.pairs)
    assert len(across.split.scans) == 8 and within.labels == [7, 70_000] and "sub-0_cine.nii" in within.notes[0]
    for data in (within, across):
        assert all(a.label and b.label for a, b in data.split.validation)
        assert not set.intersection(*({stem[:5] for stem in side} for side in stems(data)))
    assert OwnData(folder, labels="false").labels == []
    assert {scan.subject for scan in OwnData(folder, subject_pattern=r"ses-(\d)").facts} == {"0", "1"}


def test_learn2reg_keeps_its_own_validation_and_test_subjects_out(tmp_path):
    names = [[f"./T_000{subject}_000{visit}.nii" for visit in range(2)] for subject in range(5)]
    for seed, name in enumerate(itertools.chain(*names[:4])):
        save_nifti(tmp_path / name, texture((8, 8, 8), seed), AFFINE)
    pairs = [{"fixed": fixed, "moving": moving} for fixed, moving in names]
    document = {"training": [{"image": name} for pair in names for name in pair], "training_paired_images": pairs}
    document |= {"registration_val": pairs[3:4], "registration_test": pairs[4:]}
    (tmp_path / "T_dataset.json").write_text(json.dumps(document))
    for source in (tmp_path, tmp_path / "T_dataset.json"):
        assert [{stem[5] for stem in side} for side in stems(OwnData(source))] == [set("012"), {"3"}]


def test_all_bad_cases_are_listed_together(tmp_path):
    volume, labels = texture((8, 8, 8), 99), np.ones((8, 8, 8), np.uint8)
    files = {"blank": 0 * volume, "flat": volume[..., 0], "series": np.stack([volume] * 2, -1), "l": labels}
    files |= {"empty": 0 * labels, "soft": volume, "small": labels[:4], "other": 2 * labels}
    for name, array in files.items():
        save_nifti(tmp_path / f"{name}.nii", array, AFFINE)
    save_nifti(tmp_path / "metres.nii", volume + 1, np.diag([0.004] * 3 + [1]))
    (tmp_path / "damaged.nii").write_text("no image")
    rows = [(f"g{n}", f"h{n}", "l.nii") for n in range(3)] + [("same", "same", "")]
    rows += [(name, f"m{name}", "") for name in ("blank", "flat", "series", "metres", "damaged")]
    rows += [(f"f{name}", f"m{name}", f"{name}.nii") for name in ("empty", "soft", "small", "other", "absent")]
    with pytest.raises(ValueError, match=r"Bad cases in .* \(11\)") as caught:
        listed(tmp_path, rows, "fixed,moving,fixed_labels")
    for name in ("same", "blank", "flat", "series", "metres", "damaged", "empty", "soft", "small", "other", "absent"):
        assert f"/{name}.nii" in str(caught.value)
    assert set.union(*stems(OwnData(tmp_path / "pairs.csv", skip_bad=True))) == {"g0", "g1", "g2", "h0", "h1", "h2"}


def test_proposals_follow_the_data(tmp_path):
    def proposed(folder, base=None, **given):
        values = propose(OwnData(folder), CONFIG | given, base)
        return [values[key] for key in ("spatial_dims", "spacing", "thick_slices", "crop_size", "window")]

    flat = pictures(tmp_path / "flat", 2, 20)
    stacks = volumes(tmp_path / "stacks", 2, shape=(5, 110, 30), spacing=(8, 1.5, 1.5))
    assert proposed(flat) == [2, [1, 1, 1], False, [24, 24], None]
    assert proposed(stacks) == [3, [1.5, 1.5, 8], True, [96, 32, 5], None]
    assert proposed(stacks, spacing="2", crop_size="16x24x8") == [3, [2, 2, 2], False, [16, 24, 8], None]
    assert proposed(stacks, load_model("acdc"))[1:3] == [[1.8, 1.8, 10], True]

    body = np.pad(np.full((12, 12, 12), 40.0), 4, constant_values=-1000)
    (tmp_path / "ct").mkdir()
    for seed in range(4):
        save_nifti(tmp_path / f"ct/{seed}.nii", body + texture(body.shape, seed), np.diag([1, 2, 4.0, 1]))
    assert proposed(tmp_path / "ct", spacing=2)[-1] == [-100, 150]
    for folder, base, given, message in [
        (flat, load_model("acdc"), {}, "is 3D and the scans are 2D"),
        (flat, None, {"window": "-125,275"}, "--window none"),
        (flat, None, {"spacing": "1,-1"}, "positive numbers"),
        (stacks, None, {"spacing": 0.001}, "another --spacing"),
    ]:
        with pytest.raises(ValueError, match=message):
            proposed(folder, base, **given)


def test_the_cache_is_reused_and_never_stale(tmp_path, monkeypatch):
    folder, prepared = volumes(tmp_path / "scans", 2, shape=(12, 12, 12)), []
    monkeypatch.setattr(cache, "aligned_pair", lambda *a, real=cache.aligned_pair: prepared.append(a) or real(*a))

    def served(spacing=4, **settings):
        """Checked against no cache at all. Gives the number of pairs that the cache had to prepare."""
        data, steps = OwnData(folder), Preprocessing([spacing] * 3, alignment="none", **settings)
        prepared.clear()
        items = {side: kept[0] for side, kept in cache.prepare_sides(data, steps, tmp_path / "cache").items()}
        count = len(prepared)
        for side, item in items.items():
            fresh = cache.ScanCache(data, side, steps)[0]
            assert item.keys() == fresh.keys() and all(item[key].equal(fresh[key]) for key in item)
            assert item["fixed_label"].unique().tolist() == [0, 1, 2]
        return count

    def change(name, values=lambda array: array, affine=AFFINE):
        save_nifti(folder / name, values(np.array(nib.load(folder / name, mmap=False).dataobj)), affine)

    assert [served(), served(), served(3), served(percentile=80)] == [2, 0, 2, 2]
    for name in ("sub-0_ses-1.nii", "sub-1_ses-0_seg.nii"):
        change(name, lambda array: array[::-1])
        assert served() == 1
    change("sub-0_ses-1.nii", affine=AFFINE + np.eye(4, k=3))
    assert served() == 1
    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:5000])
    assert served() == 2


def test_a_pair_that_cannot_be_prepared_is_reported_too(tmp_path):
    save_nifti(tmp_path / "far.nii", texture((8, 8, 8), 99), AFFINE + 500 * np.eye(4, k=3))
    data = listed(tmp_path, [("a", "b"), ("c", "d"), ("e", "far")])
    with pytest.raises(ValueError, match=r"(?s)Bad cases.*far.nii is blank where"):
        cache.prepare_sides(data, Preprocessing([4] * 3, alignment="none"), tmp_path / "cache")


def test_thick_slices_are_never_mixed():
    stack = (torch.arange(1, 7) / 8).expand(1, 40, 40, 6)
    for seed in range(5):
        sample = OwnAugmentation([16, 16, 4], True, True)(
            {"fixed": stack, "moving": stack}, np.random.default_rng(seed)
        )
        columns = 8 * sample["target"][:, 8, 8]
        assert torch.allclose(columns, columns[0, 0].round() + torch.arange(4.0), atol=1e-4)
        assert sample["mask"].shape == (2, 16, 16, 16, 4) and not sample["labelled"]


def test_real_folders(real_data):
    data = OwnData(real_data / "BrainMR")
    assert [len(side) for side in stems(data)] == [15, 4] and len(data.split.validation) == 12
    assert propose(data, CONFIG)["spacing"] == [2, 2, 2]
