"""The ACDC cardiac MRI data set (Bernard et al., IEEE TMI 2018), split as in the AdaWarp paper."""

import re
from pathlib import Path

_VALIDATION_PATIENTS = {last - back for last in range(20, 101, 20) for back in range(3)}
_TRAINING_PATIENTS = range(1, 101)


def acdc_cases(dataset_dir: str | Path, split: str, labels: bool = True) -> list[dict[str, str]]:
    """One entry a patient, with end-diastole fixed and end-systole moving. `split`: training, validation or testing."""
    if split not in ("training", "validation", "testing"):
        raise ValueError(f"split must be training, validation or testing, got {split!r}.")
    root = Path(dataset_dir).expanduser()
    root = root / "database" if (root / "database").is_dir() else root
    folder = root / ("testing" if split == "testing" else "training")
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} does not exist. dataset_dir must hold ACDC's training/ and testing/.")
    if split == "testing":
        patients = sorted(path for path in folder.iterdir() if path.is_dir() and re.fullmatch(r"[a-z]+\d+", path.name))
    else:
        numbers = [n for n in _TRAINING_PATIENTS if (n in _VALIDATION_PATIENTS) == (split == "validation")]
        patients = [folder / f"patient{number:03d}" for number in numbers]
    if not patients:
        raise FileNotFoundError(f"{folder} holds no patient folders.")
    return [_case(patient, labels) for patient in patients]


def _case(patient: Path, labels: bool) -> dict[str, str]:
    info = _existing(patient / "Info.cfg")
    text, case = info.read_text(encoding="utf-8-sig", errors="replace"), {"name": patient.name}
    for key, phase in (("fixed", "ED"), ("moving", "ES")):
        frame = re.search(rf"^\s*{phase}\s*:\s*(\d+)\s*$", text, re.MULTILINE | re.IGNORECASE)
        if frame is None:
            raise ValueError(f"{info} has no line of the form '{phase}: <frame number>'.")
        stem = f"{patient.name}_frame{int(frame[1]):02d}"
        case[key] = str(_existing(patient / f"{stem}.nii.gz", patient / f"{stem}.nii"))
        if labels:
            case[f"{key}_label"] = str(_existing(patient / f"{stem}_gt.nii.gz", patient / f"{stem}_gt.nii"))
    return case


def _existing(*candidates: Path) -> Path:
    for path in candidates:
        if path.is_file():
            return path
    raise FileNotFoundError(f"{candidates[0]} is missing, so the ACDC folder is incomplete.")
