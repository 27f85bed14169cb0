from wam_ros.core.staging import staging_folder


def test_a_killed_process_leaves_no_folder_for_long_and_a_live_one_keeps_its_own(tmp_path):
    (tmp_path / ".partial-abcd1234").mkdir()
    (tmp_path / ".partial-abcd1234/cloud.ply").touch()
    with staging_folder(tmp_path) as first, staging_folder(tmp_path) as second:
        assert set(tmp_path.iterdir()) == {first, second}
    assert not any(tmp_path.iterdir())
