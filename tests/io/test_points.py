import csv
import json

import numpy as np
import pytest

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.io.points import read_points, write_points

GRID = Grid((9, 9, 9), np.diag([-2.0, -2, 2, 1]))
RAS = np.array([[-1.5, 2, 3], [-4, -5, 6]])
FCSV = "# Markups fiducial file version = 4.11\n# CoordinateSystem = {}\n# columns = id,x,y,z\n"
CONTROLS = [{"label": "apex", "position": [1.5, -2, 3]}, {"position": [4, 5, 6]}, {"positionStatus": "undefined"}]
FILES = [
    ("1.5,-2,3\n4,5,6\n", "lps"),
    ("0.75 -1\t1.5\n  2   2.5 3", "voxel"),
    ("\ufeffLandmarks 2024\r\n\r\nid;Z (mm);Y (mm);X (mm)\r\n7;3;2;-1,5\r\n;;;\r\n8;6;-5;-4\r\n", "ras"),
    ('"apex, left",-1.5,2,3\nbase,-4,-5,6\n', "ras"),
    ("point\n2\n1.5e+00 -2 3\n4 5 6\n", None),
    ("index\n2\n0.75 -1 1.5\n2 2.5 3\n", None),
    (FCSV.format(0) + "1,-1.5,2,3,0,0,0,1,1,1,0,apex,,\n2,-4,-5,6,0,0,0,1,1,1,0,base,,\n", None),
    (FCSV.format("LPS") + "1,1.5,-2,3,0,0,0,1,1,1,0,apex,,\n2,4,5,6,0,0,0,1,1,1,0,base,,\n", None),
    (json.dumps({"markups": [{"coordinateSystem": "LPS", "controlPoints": CONTROLS}]}), None),
]


@pytest.mark.parametrize(("text", "space"), FILES)
def test_points_are_read_and_written_as_they_came(tmp_path, text, space):
    (tmp_path / "in").write_bytes(text.encode())
    points = read_points(tmp_path / "in", GRID, space)
    np.testing.assert_allclose(points.ras, RAS)
    write_points(tmp_path / "out", points.moved(RAS + 1), GRID)
    again = read_points(tmp_path / "out", GRID, space)
    np.testing.assert_allclose(again.ras, RAS + 1)
    assert (again.names, again.suffix, again.space) == (points.names, points.suffix, points.space)


@pytest.mark.parametrize(
    ("text", "space", "cause"),
    [
        ("1,2,3\n", None, "--space"),
        ("", "ras", "no points"),
        ("1,2,3\n4,five,6\n", "ras", "line 2 has 'five'"),
        ("1,,\n4,5,6\n", "ras", "line 1"),
        ("a,1,2,3\nTotal,1,2,3\n", "ras", "line 2 is a summary"),
        ("1,2,3,4\n", "ras", "header line"),
        ("1,2\n", "ras", "image is 3D"),
        ("1,5;2.000;3\n", "ras", "mix decimal"),
        ("point\n3\n1 2 3\n", None, "announces 3"),
        ("fixed_x,fixed_y,moving_x,moving_y\n1,2,3,4\n", "ras", "several sets"),
    ],
)
def test_unclear_files_are_refused(tmp_path, text, space, cause):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(ValueError, match=f"bad.csv.*{cause}"):
        read_points(tmp_path / "bad.csv", GRID, space)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    (tmp_path / "in.csv").write_text("name,x,y,z\n=1+1,-1,2,3\n")
    write_points(tmp_path / "out.csv", read_points(tmp_path / "in.csv", None, "ras"))
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))[1][:2] == ["'=1+1", "-1.000000"]


def test_an_array_in_2d():
    plane = Grid.of((9, 9), np.diag([2.0, 3, 1]))
    np.testing.assert_array_equal(read_points([[1, 2]], plane, "voxel").ras, [[2, 6, 0]])
