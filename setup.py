"""Builds CMakeLists.txt for pip, and sorts what it installs into a wheel. colcon does not use this file."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path(__file__).resolve().parent


def ros_prefix() -> Path | None:
    """The folder that holds ROS's build tools, which under pip's build isolation is not sys.prefix."""
    ament = importlib.util.find_spec("ament_package")
    if os.environ.get("WAM_WITH_ROS") == "0" or ament is None or ament.origin is None:
        return None
    return next(folder for folder in Path(ament.origin).parents if (folder / "share/ament_index").is_dir())


def cmake_install(prefix: Path, ros: Path | None) -> None:
    environment = dict(os.environ)
    if ros:
        environment.update(AMENT_PREFIX_PATH=str(ros), CMAKE_PREFIX_PATH=str(ros))
    options = {
        "BUILD_TESTING": "OFF",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_CXX_FLAGS_RELEASE": "-DNDEBUG",  # The only C++ is message glue: optimising it buys nothing.
        "CMAKE_DISABLE_FIND_PACKAGE_tf2_msgs": "ON",  # An installed one may be ours, about to be replaced.
        "CMAKE_INSTALL_PREFIX": prefix,
        "Python3_EXECUTABLE": sys.executable,
        "WAM_WITH_ROS": "ON" if ros else "OFF",
    }
    with tempfile.TemporaryDirectory() as build:
        configure = ["-S", str(SOURCE), "-B", build, "-GNinja", *(f"-D{k}={v}" for k, v in options.items())]
        for arguments in (configure, ["--build", build, "--target", "install"]):
            subprocess.run(["cmake", *arguments], env=environment, check=True)


class CompiledDistribution(Distribution):
    """Tells setuptools about files that exist only once CMake has run."""

    def has_ext_modules(self) -> bool:
        return True

    def has_data_files(self) -> bool:
        return True

    has_data = has_data_files  # The name that editable installs ask for.


class BuildWithCMake(build_ext):
    def run(self) -> None:
        prefix = Path(self.build_temp).resolve() / "prefix"
        shutil.rmtree(prefix, ignore_errors=True)
        cmake_install(prefix, ros_prefix())

        (site,) = prefix.glob("lib/python3*/site-packages")
        self.distribution.data_files = []
        for file in prefix.rglob("*"):
            if file.is_file() and file.suffix != ".pyc":
                if site in file.parents:
                    self._add_module(file, file.relative_to(site))
                elif file.parent != prefix / "bin":  # pip writes the `wam` command itself.
                    self._add_data(file, file.relative_to(prefix).parent)

    def _add_module(self, file: Path, name: Path) -> None:
        package = name.parts[0]
        generated = file.suffix == ".so" or (file.suffix == ".py" and name.parent.name in ("msg", "srv"))
        if package == "tf2_msgs" and self.editable_mode:
            site = Path(sysconfig.get_path("platlib")).relative_to(sysconfig.get_path("data"))
            self._add_data(file, site / name.parent)
        elif package == "tf2_msgs" or (package == "wam_ros" and generated):
            target = (SOURCE if self.editable_mode else Path(self.build_lib)) / name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # Overwriting a loaded library would crash a running node.
            shutil.copy(file, target)

    def _add_data(self, file: Path, folder: Path) -> None:
        self.distribution.data_files.append((str(folder), [str(file)]))


setup(distclass=CompiledDistribution, cmdclass={"build_ext": BuildWithCMake})
