from pathlib import PurePath

import pytest

from adawarp_monai.workflows.own_data.names import guess_subjects, is_label, match_labels, plain_subject


@pytest.mark.parametrize(
    "people",
    [
        "sub-01/ses-1/anat/sub-01_ses-1_T1w.nii.gz sub-01/ses-2/anat/sub-01_ses-2_T1w.nii.gz | sub-ab_T1w.nii",
        "patient001_frame01.nii.gz patient001_frame12.nii.gz | patient002_frame01.nii.gz | patient010_frame01.nii.gz",
        "2021_Patient-7.nii 2022_patient_007.nii | 2021_patient8.nii",
        "imagesTr/NLST_0001_0000.nii.gz imagesTr/NLST_0001_0001.nii.gz | imagesTr/NLST_0002_0000.nii.gz",
        "anna/scan1.nrrd anna/scan2.nrrd | bob/scan1.nrrd",
        "baseline/001.mha follow-up/001.mha | baseline/002.mha follow-up/002.mha",
        "T1/anna.nii T2/anna.nii | T1/bob.nii",
        "visit_1/anna.nii visit_2/anna.nii | visit_1/bob.nii",
        "anna1.png anna2.png | bob1.png",
        "017a.png 017b.png | 018a.png",
        "OAS1_0001_MR1.nii OAS1_0001_MR2.nii | OAS1_0002_MR1.nii",
        "img_1.png | img_2.png | img_10.png",
        "train/scan1.nii | train/scan2.nii | test/scan3.nii",
        "frame01.nii frame02.nii frame03.nii",
    ],
)
def test_subjects_from_names(people):
    groups = [set(person.split()) for person in people.split("|")]
    files = sorted(set.union(*groups))
    subjects = dict(zip(files, guess_subjects([PurePath(file) for file in files]), strict=True))
    assert [{file for file in files if subjects[file] == subjects[min(group)]} for group in groups] == groups


def test_a_subject_survives_retyping():
    assert plain_subject("Zoë\xa0 B 007") == plain_subject("zoe\u0308 b 7") != plain_subject("Zoë B 700")


@pytest.mark.parametrize(
    "matches",
    [
        {"p1/p1_frame01.nii.gz": "p1/p1_frame01_gt.nii.gz", "p1/p1_frame12.nii.gz": "p1/p1_frame12_gt.nii.gz"},
        {"imagesTr/a_001_0000.nii.gz": "labelsTr/a_001.nii.gz", "imagesTr/a_002_0000.nii.gz": None},
        {"sub-1/anat/sub-1_T1w.nii": "derivatives/labels/sub-1/anat/sub-1_T1w_dseg.nii"},
        {"anna/imaging.nii.gz": "anna/segmentation.nii.gz", "bob/imaging.nii.gz": "bob/segmentation.nii.gz"},
        {"Task1-2_Input/I_1.png": "Task1_GroundTruth/I_1_segmentation.png", "Task1-2_Input/I_11.png": None},
        {"a.nrrd": "a.seg.nrrd", None: "a_mask.nrrd"},
        {"volume-3.nii": "segmentation-3.nii", "volume-4.nii": "segmentation-4.nii"},
        {"p1_frame01.nii": None, "p1_frame12.nii": None, None: "p1_gt.nii"},
    ],
)
def test_label_maps_find_their_images(matches):
    files = [PurePath(file) for pair in matches.items() for file in pair if file]
    found = match_labels([file for file in files if not is_label(file)], list(filter(is_label, files)))
    assert found == {PurePath(image): PurePath(label) for image, label in matches.items() if image and label}
