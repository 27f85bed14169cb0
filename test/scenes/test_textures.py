import hashlib

from wam_ros.scenes.world import world_textures


def test_a_seed_gives_the_same_pixels_with_any_opencv():
    """These 24 hold every style. The digest was taken with OpenCV 4.5.4 and NumPy 1.21."""
    assert hashlib.sha256(world_textures(0)).hexdigest()[:16] == "eb42bd3892443c2c"
