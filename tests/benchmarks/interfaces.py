"""Each feature through each interface, cold and warm, on small, odd and large inputs."""

import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import torch

import adawarp_monai as ada
from adawarp_monai.geometry.field import Field
from adawarp_monai.ops.sampling import resize
from tests.benchmarks.harness import data_folder, header, race, row, run_process
from tests.benchmarks.hearts import pairs
from tests.benchmarks.scans import validation_pairs
from tests.helpers import save_nifti, smooth_field, texture


def command(*arguments, **options):
    return run_process("-c", f"from adawarp_monai.cli.main import app; app({[*map(str, arguments)]!r})", **options)


def large_ct(folder, shape=(512, 512, 400)):
    """Two abdomens, enlarged, with noise so that they compress no better than real scans."""
    paths = []
    for number in (33, 34):
        image = ada.read_image(data_folder() / f"AbdomenCTCT/2mm/img00{number}.nii.gz")
        values = resize(image.tensor, shape)[0, 0].add_(torch.randn(shape), alpha=10).short().numpy()
        paths.append(save_nifti(folder / f"ct{number}.nii.gz", values, image.grid.resized(shape).affine))
    return paths


def odd_pair(folder, shape):
    moving = ada.read_image(save_nifti(folder / f"moving{len(shape)}.nii.gz", texture(shape), np.eye(4)))
    fixed = Field.of(smooth_field(shape, 3), moving.grid).warp(moving).array.reshape(shape)
    return save_nifti(folder / f"fixed{len(shape)}.nii.gz", fixed, np.eye(4)), moving.name


def thirty_frames(folder):
    cine = nib.load(data_folder() / "acdc/training/patient090/patient090_4d.nii.gz")
    frames = np.asarray(cine.dataobj)[..., np.arange(30) % cine.shape[3]]
    nib.Nifti1Image(frames, None, cine.header).to_filename(folder / "cine.nii.gz")
    return folder / "cine.nii.gz", "x".join(map(str, frames.shape))


def main():
    def warm(work, call, rounds=3):
        row(
            work,
            "Python, warm",
            *(f"{value:.{digits}f}" for value, digits in zip(race({"": call}, rounds)[""], (2, 0), strict=True)),
        )

    def cold(work, interface, figures):
        row(work, interface, f"{figures[0]:.2f}", f"{figures[1]:.0f}")

    def all_fields(**options):
        beat = ada.track(cine, **options)
        return [(beat.field(number), beat.inverse_field(number)) for number in beat.numbers]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        out, (cine, size) = ("-o", folder / "out", "--overwrite"), thirty_frames(folder)
        heart, abdomen = (
            [case["fixed"], case["moving"]] for case in (pairs("testing")[0], validation_pairs("AbdomenCTCT")[0])
        )
        header("Work", "Interface", "Seconds", "Peak MB")
        cold("`--help`", "Command", command("--help"))
        result = ada.register(*heart, "acdc")
        warm("Heart, `acdc`, all outputs", lambda: ada.register(*heart, "acdc").save(folder / "out", overwrite=True))
        warm("Its report", lambda: ada.write_report(result, folder / f"{np.random.rand()}.html"))
        cold("Heart, `acdc`, all outputs and report", "Command", command("register", *heart, "--model", "acdc", *out))
        bundle = (
            "monai.bundle",
            "run",
            "inference",
            "--config_file",
            "bundles/acdc/inference.json",
            "--overwrite",
            "true",
        )
        cold(
            "Heart, `acdc`, all outputs",
            "Bundle",
            run_process(*bundle, "--fixed", heart[0], "--moving", heart[1], "--output_dir", folder / "out"),
        )
        for title, pair in (
            ("2D, 301x257", odd_pair(folder, (301, 257))),
            ("37x51x29", odd_pair(folder, (37, 51, 29))),
            ("Abdomen", abdomen),
        ):
            warm(f"{title}, no model, the field", lambda pair=pair: ada.register(*pair, progress=False))
            cold(f"{title}, no model, all outputs and report", "Command", command("register", *pair, *out))
        cold(
            "`apply`, an abdomen",
            "Command",
            command(
                "apply", abdomen[1], "-t", folder / "out/field.nii.gz", "--as", "image", "-o", folder / "applied.nii.gz"
            ),
        )
        brain = [validation_pairs("BrainMR")[0][side] for side in ("fixed", "moving")]
        for model, pair in (("abdomen", abdomen), ("brain", brain)):
            cold(f"`{model}`, all outputs and report", "Command", command("register", *pair, "--model", model, *out))
        for title, options in (("Abdomen, no model", abdomen), ("Heart, `acdc`", [*heart, "--model", "acdc"])):
            empty_cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
            cold(
                f"{title}, the first run after installing",
                "Command",
                command("register", *options, *out, environment=empty_cache),
            )
        warm(f"`track`, {size}, all 60 fields", all_fields)
        warm("The same with `acdc`", lambda: all_fields(model="acdc"))
        cold("`track`, all outputs and report", "Command", command("track", cine, "-o", folder / "beat"))
        for count in (4, 20):
            rows = [f"{case['fixed']},{case['moving']}" for case in pairs("testing")[:count]]
            (folder / "pairs.csv").write_text("\n".join(["fixed,moving", *rows]))
            cold(
                f"`batch`, {count} hearts, with reports",
                "Command",
                command("batch", folder / "pairs.csv", "--model", "acdc", "-o", folder / f"study{count}"),
            )
        large = large_ct(folder)
        cold("512x512x400 CT, no model, all outputs and report", "Command", command("register", *large, *out))
        warm("512x512x400 CT, `abdomen`, the field", lambda: ada.register(*large, "abdomen", progress=False), 1)
