"""The checkout as a user gets it from a wheel."""

import zipfile

from hatchling.builders.wheel import WheelBuilder

from support.machine import ROOT


def unpack_wheel(folder):
    """Build the wheel, and return a folder that holds its files, for PYTHONPATH."""
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site-packages")
    return folder / "site-packages"
