import re
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from adawarp_monai import write_report
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.transform import Transform
from adawarp_monai.io.labels import Labels
from adawarp_monai.registration.heartbeat import Tracking
from adawarp_monai.registration.settings import Settings
from adawarp_monai.registration.tracking import FrameFields
from adawarp_monai.report.cine import write_cine_report
from tests.results import known_pair, result_of, wave

MARKUP = '<b id="injected">&amp;'
INSPECT = """
    const images = [...document.images], broken = () => images.filter((image) => !image.naturalWidth).length;
    const found = {text: document.body.innerText, injected: !!document.getElementById("injected"), broken: broken()};
"""


def named(side):
    header = nib.Nifti1Header()
    header["descrip"] = b"Doe^Jane"
    return replace(
        side,
        image=replace(side.image, name=f"scans/Doe^Jane/{MARKUP}.nii", header=header),
        labels=Labels({f"{MARKUP} lung": side.labels.maps["labels"]}, structures=True),
        points=replace(side.points, names=[f"{MARKUP} carina", "", ""]),
    )


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(result_of([named(side) for side in known_pair(labels=True, points=True)], wave(-2)), path)
    return path


def test_the_page_stands_alone_and_names_no_patient(page):
    text = page.read_text("utf-8")
    assert "Doe^Jane" not in text and MARKUP not in text
    assert {link[:5] for link in re.findall('(?:src|href)="(.*?)"', text)} == {"data:"}
    assert text.index("Failed") < text.index("<table")


def test_the_controls_work_in_a_browser(page, in_browser):
    script = """
        const set = (input, value) => { input.value = value; input.dispatchEvent(new Event("input")); };
        const sources = images.map((image) => image.src), top = document.querySelector(".blend img + img");
        set(document.querySelector('input[data-group="1"]'), 0);
        found.changed = [...new Set(images.filter((image, n) => image.src != sources[n]).map((i) => i.dataset.group))];
        set(document.getElementById("blend"), 0.2);
        found.opacities = [getComputedStyle(top).opacity];
        document.getElementById("flicker").click();
        for (let n = 0; n < 2; n++) { await wait(501); found.opacities.push(getComputedStyle(top).opacity); }
        found.aspects = images.map((image) => image.width / image.height / (image.naturalWidth / image.naturalHeight));
        found.broken += broken();
        return found;
    """
    found = in_browser(page, INSPECT + script)
    assert not found["injected"] and not found["broken"]
    assert all(MARKUP + name in found["text"] for name in (".nii", " lung", " carina"))
    assert found["changed"] == ["1"] and found["opacities"] == ["0.2", "1", "0"]
    assert found["aspects"] == pytest.approx([1] * len(found["aspects"]), rel=0.02)


def test_a_2d_pair_has_one_plane_and_an_earlier_page_stays(tmp_path):
    grid, path = Grid.of((48, 40), np.eye(3)), tmp_path / "report.html"
    result = result_of(known_pair(grid), wave(2, grid))
    path.write_text("mine")
    with pytest.raises(FileExistsError):
        write_report(result, path)
    write_report(result, path, overwrite=True)
    assert set(re.findall(r'data-group="(\d)"', path.read_text("utf-8"))) == {"0"}


def test_a_cine_plays_in_a_browser(tmp_path, in_browser):
    later, first = known_pair(labels=True)
    fields = [FrameFields(*(Transform(np.eye(4), wave(sign * size)) for sign in (1, -1))) for size in (0, 2)]
    outline, names = first.labels.maps["labels"], {"LV": 1, MARKUP: 7}
    write_cine_report(Tracking([first.image, later.image], 1, fields, outline, names, Settings()), tmp_path / "c.html")
    script = """
        const seen = new Set();
        for (let n = 0; n < 20; n++) { await wait(100); seen.add(document.querySelector(".picture img").src); }
        return {...found, frames: seen.size};
    """
    found = in_browser(tmp_path / "c.html", INSPECT + script)
    assert found["frames"] == 2 and not found["injected"] and not found["broken"]
    assert MARKUP in found["text"] and "Ejection fraction" in found["text"]
