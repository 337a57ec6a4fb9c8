"""What released versions stored opens whole. check_image.py has the checks."""

import os
import sys

import pytest
from image_site import HERE, ISOLATED

from bbperf.process import run

IMAGES = [str(path.relative_to(HERE).with_suffix("")) for path in sorted(HERE.glob("*/*.json"))]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root: the images' files belong to several users")
@pytest.mark.parametrize("image", IMAGES)
def test_a_released_image_opens_whole_and_takes_changes(image, own_network):
    command = [sys.executable, "-m", "pytest", "-x", "--tb=short", HERE / "check_image.py"]
    run([*ISOLATED, *command], env={"BB_IMAGE": HERE / image}, timeout=600)
