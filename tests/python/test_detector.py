"""The demo's pretrained DETR."""

import detect
import pytest
from PIL import Image

# What transformers' DetrForObjectDetection finds in the photo, at the photo's own size.
EXPECTED = {
    "dining table": (-0.1, 1.1, 599.8, 396.0),
    "cup": (170.6, 20.3, 413.6, 281.8),
    "spoon": (325.8, 66.2, 425.6, 327.7),
}


def test_demo_detect(build, models):
    photo = Image.open(detect.PHOTO)
    objects = detect.detect(str(build / "tombac"), models, photo)
    assert sorted(found.label for found in objects) == sorted(EXPECTED)
    detect.draw(photo, objects)
    for found in objects:
        assert found.box == pytest.approx(EXPECTED[found.label], abs=0.5)
    assert (255, 255, 0) in {colour for _, colour in photo.getcolors(2**24)}
