import re

import numpy as np
import pytest
from evo.tools import file_interface
from hypothesis import given, settings
from hypothesis import strategies as st
from room_recordings import stamp, truth, tum_line

from wam_ros.core.errors import WamError
from wam_ros.io.trajectories import Trajectory, read_trajectory, write_kitti, write_tum

PATH = Trajectory.from_poses((stamp(index) + index, truth(index)) for index in range(5))
TEXT = "".join(map(tum_line, PATH.stamps_ns, PATH.poses))


def read(tmp_path, text):
    (tmp_path / "path.txt").write_bytes(text.encode())
    return read_trajectory(tmp_path / "path.txt")


def test_evo_reads_what_we_write(tmp_path):
    write_tum(tmp_path / "a.tum", PATH)
    write_kitti(tmp_path / "a.kitti", PATH)
    for theirs in (
        file_interface.read_tum_trajectory_file(tmp_path / "a.tum"),
        file_interface.read_kitti_poses_file(tmp_path / "a.kitti"),
    ):
        np.testing.assert_allclose(theirs.poses_se3, PATH.poses, atol=1e-8)
    assert np.array_equal(read_trajectory(tmp_path / "a.tum").stamps_ns, PATH.stamps_ns)
    np.testing.assert_allclose(read_trajectory(tmp_path / "a.kitti").poses, PATH.poses, atol=1e-8)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n\r\n"),
        "Run 3 of the lab\ntime,x,y,z,qx,qy,qz,qw\n" + TEXT.replace(" ", ",") + ",,,,,,,\n",
        TEXT.replace(" ", ", "),
        "# t x y z qw qx qy qz\n" + re.sub(r"( \S+ \S+ \S+)( \S+)\n", r"\2\1\n", TEXT),
        TEXT.replace(" ", ";").replace(".", ","),
        TEXT.replace(" ", "\t").replace(".", ","),
        "  # comment\n" + TEXT.replace("\n", "  # note\n"),
        "".join('"' + line.replace(" ", '","') + '"\n' for line in TEXT.splitlines()),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    found = read(tmp_path, text)
    assert np.array_equal(found.stamps_ns, PATH.stamps_ns)
    np.testing.assert_allclose(found.poses, PATH.poses, atol=1e-7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing\n", ": no poses"),
        (TEXT + "1 2 3\n", ":6: 3 fields, where a pose has 8"),
        ("l.0 0 0 0 0 0 0 1\n" + TEXT, ":1: 'l.0' is not a finite number"),
        (TEXT + "9 nan 0 0 0 0 0 1\n", ":6: 'nan' is not a finite number"),
        (TEXT + "9 0 0 0 0 0 0 0\n", ":6: the quaternion's length"),
        ("1700000000000000000 0 0 0 0 0 0 1\n", ":1: .* too large for a stamp in seconds"),
        ("1 2 3 4 5 6 7 8 9 10 11 12\n", ":1: not a row-major 3x4 pose"),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, cause):
    with pytest.raises(WamError, match=f"path.txt{cause}"):
        read(tmp_path, text)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(TEXT)), st.integers(0, 30), st.text(' \t\n,;."#-e0_1naif', max_size=4))
def test_any_damage_gives_poses_or_a_message(tmp_path_factory, start, length, inserted):
    try:
        found = read(tmp_path_factory.getbasetemp(), TEXT[:start] + inserted + TEXT[start + length :])
    except WamError as error:
        assert "path.txt" in str(error)
    else:
        assert np.isfinite(found.poses).all()


def test_poses_are_interpolated_but_not_across_gaps_or_past_the_ends():
    path = Trajectory.from_poses((stamp(index), truth(index)) for index in (0, 1, 4))
    np.testing.assert_allclose(path.at(stamp(0) + 100_000_000), truth(0.5), atol=3e-3)
    assert [path.at(stamp(index)) for index in (-1, 2, 5)] == [None] * 3


def test_eurocs_heading_says_that_a_simulators_small_stamps_are_nanoseconds(tmp_path):
    heading = "#timestamp [ns],p_RS_R_x [m],p_RS_R_y [m],p_RS_R_z [m],q_RS_w [],q_RS_x [],q_RS_y [],q_RS_z []"
    (tmp_path / "data.csv").write_text(f"{heading}\n1000000000,1,2,3,1,0,0,0\n1100000000,1,2,4,1,0,0,0\n")
    path = read_trajectory(tmp_path / "data.csv")
    assert path.stamps_ns.tolist() == [1_000_000_000, 1_100_000_000] and path.is_of_body
    np.testing.assert_array_equal(path.poses[1], [[1, 0, 0, 1], [0, 1, 0, 2], [0, 0, 1, 4], [0, 0, 0, 1]])
