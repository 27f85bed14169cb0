import argparse

import pytest

from wam_ros.cli.source_options import add_source_arguments, config_from_arguments
from wam_ros.core.errors import WamError
from wam_ros.io.parameter_files import node_values, read_sections

FILE = """
/**:
  ros__parameters: {use_sim_time: true, mode: rgbd, input: {depth_unit_m: 1e-3}}
rover:
  wam_frontend:
    ros__parameters: {mode: stereo}
/*/camera:
  ros__parameters: {fps: 30}
"""


def configured(tmp_path, text):
    (tmp_path / "own.yaml").write_text(text)
    parser = argparse.ArgumentParser()
    add_source_arguments(parser)
    return config_from_arguments(parser.parse_args(["--config", str(tmp_path / "own.yaml")]))


def test_a_run_takes_the_nodes_parameter_file(tmp_path):
    config = configured(tmp_path, FILE)
    assert (config.mode, config.input.depth_unit_m) == ("stereo", 0.001)
    with pytest.raises(WamError, match=r"own.yaml: .*did you mean 'mode'"):
        configured(tmp_path, FILE.replace("mode:", "mod:"))


def test_each_node_gets_the_sections_that_name_it(tmp_path):
    (tmp_path / "own.yaml").write_text(FILE)
    sections = read_sections(tmp_path / "own.yaml")
    assert [node_values(sections, n)["mode"] for n in ("/wam_frontend", "/rover/wam_frontend")] == [
        "rgbd",
        "stereo",
    ]
    assert ["fps" in node_values(sections, n) for n in ("/camera", "/a/camera", "/a/b/camera")] == [
        False,
        True,
        False,
    ]
