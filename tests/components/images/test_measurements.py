"""Float, 32-bit and signed files, which a root reads in one range."""

import io
import re

import numpy as np
import pydantic
import pytest
import tifffile
from PIL import Image

from components.artifacts import ledger, suggested
from components.config.data import DataSettings
from components.images import appearance, decoding, rescaling
from components.images.scale import UNIT_RANGE, Scale
from components.ingest import scales
from pipeline.config import load_settings
from tests.support.project import encoded, photo


def frame(seed, low, high, kind=np.float32, size=(48, 40)):
    levels = np.asarray(photo(seed, size).convert("L"), np.float64)
    values = low + (levels - levels.min()) / np.ptp(levels) * (high - low)
    tifffile.imwrite(file := io.BytesIO(), values.astype(kind))
    return file.getvalue()


def fill(project, low, high, seeds=range(30), kind=np.float32):
    for seed in seeds:
        project.put(f"{seed % 2}/{seed}.tif", frame(seed, low, high, kind))


def splits(run):
    return {path: row["split"] for path, row in run.files.items()}


@pytest.mark.parametrize(
    ("kind", "cold", "hot"),
    [
        (np.float32, (20, 28), (80, 88)),
        (np.int32, (-2000, -1200), (4000, 4800)),
        (np.uint32, (2**31 - 10**9, 2**31 - 10**8), (2**31 + 10**8, 2**31 + 10**9)),
        (np.int16, (-1000, -200), (200, 1000)),
    ],
)
def test_one_frame_at_two_temperatures_is_two_pictures(project, kind, cold, hot):
    for seed in range(8):
        project.put(f"cold/{seed}.tif", frame(seed, *cold, kind))
        project.put(f"hot/{seed}.tif", frame(seed, *hot, kind))
    run = project.run()
    assert len(run.paths(status="used")) == 16 and not run.stops
    assert np.max(run.stored("cold/3.tif")) < np.min(run.stored("hot/3.tif"))
    low, high = ledger.load(project.root).entry.value_range
    assert low < cold[0] and hot[1] < high and run.dataset.value_range == (low, high)
    assert project.run().ingested.decoded == 0


def test_a_file_beyond_the_range_stops_the_run_and_the_named_range_keeps_every_split(project):
    fill(project, 20, 28)
    before = project.run()
    fill(project, 19, 29, [100])
    assert not project.run().stops
    fill(project, 80, 88, [101])
    reason = project.run().stops["values-out-of-range"]
    assert "in 1 file" in reason and "1/101.tif" in reason

    override = "=".join(re.search(r"(data.value_range) to (\[.*?\])", reason).groups())
    project.data["value_range"] = load_settings(None, [override], needs_source=False).data.value_range
    after = project.run()
    assert not after.stops and after.dataset.ledger_rows == 32 and after.dataset.changes.added == 1
    assert splits(before).items() <= splits(after).items()


def test_a_root_whose_frames_were_stretched_keeps_its_splits_and_its_picks(project, monkeypatch):
    fill(project, 20, 28, range(20))
    fill(project, 80, 88, range(20, 40))
    with monkeypatch.context() as released:
        released.setattr(scales, "settled", lambda plan, facts: plan)
        before = project.run(accept=True)
    assert np.ptp(before.stored("1/3.tif")) == 255
    picks = range(100, 120)
    suggested.record(project.root, [appearance.of_file(frame(seed, 20, 28), 256).id for seed in picks])
    fill(project, 20, 28, picks)

    after = project.run()
    assert np.ptp(after.stored("1/3.tif")) < 32 and after.dataset.ledger_rows == 60
    assert splits(before).items() <= splits(after).items()
    assert {splits(after)[f"{seed % 2}/{seed}.tif"] for seed in picks} == {"train"}


def test_floats_within_0_and_1_keep_their_pixels(project):
    fill(project, 0.2, 0.9)
    run = project.run()
    assert run.dataset.value_range == UNIT_RANGE
    assert run.files["1/3.tif"]["id"] == appearance.of_file(frame(3, 0.2, 0.9), 256).id


def test_one_wild_file_does_not_flatten_the_others_unseen(project):
    fill(project, 20, 28)
    fill(project, 0, 2000, [100])
    assert "0/100.tif" in project.run().stops["flattened-pixels"]


def test_16_bit_files_of_a_narrow_band_are_not_flattened_unseen(project):
    fill(project, 29_000, 29_700, kind=np.uint16)
    assert "from 29000 to 29" in project.run().stops["flattened-pixels"]


def test_missing_values_and_faulty_pixels_do_not_widen_the_range():
    values = np.linspace(20, 28, 1600, dtype=np.float32).reshape(40, 40)
    values[10:20, 10:20] = np.nan
    values[25, 3:7] = 1e6, -1e6, np.inf, -np.inf
    picture = decoding.read(encoded(Image.fromarray(values), "TIFF"), value_range=(10, 30))
    assert picture.extent[1:] == pytest.approx((20, 28), abs=0.1)
    assert np.asarray(picture.image)[15, 15] == 0
    assert np.asarray(picture.image)[25, 3:7].tolist() == [255, 0, 255, 0]


@pytest.mark.parametrize("size", [(48, 40), (400, 300)], ids=["PNG", "JPEG"])
@pytest.mark.parametrize(
    ("kind", "values", "stored_under", "wanted"),
    [
        (np.uint16, (0, 2000), Scale(12), Scale(10)),
        (np.float32, (20, 60), Scale(value_range=(0, 100)), Scale(value_range=(10, 50))),
        (np.float32, (20, 60), Scale(value_range=(0, 100)), Scale()),
    ],
)
def test_an_earlier_model_is_shown_a_record_in_its_own_scale(size, kind, values, stored_under, wanted):
    content = frame(0, *values, kind, size)
    stored, own = (
        appearance.of_file(content, 256, it.bits, it.value_range).stored for it in (stored_under, wanted)
    )
    assert rescaling.under_scale(stored, stored_under) is stored
    shown = decoding.read(rescaling.under_scale(stored, wanted)).image
    assert np.abs(np.asarray(shown, int) - decoding.read(own).image).mean() < 3


@pytest.mark.parametrize("given", [[5, 5], [9, 1], [1], [0, float("inf")], "wide"])
def test_a_range_must_rise(given):
    with pytest.raises(pydantic.ValidationError, match="value_range"):
        DataSettings(source="photos", value_range=given)
