import pytest

from sar_detect import Detector, Mission, UsageError, search_files, search_live
from sar_detect.mission.numbers import Reservation
from tests.onboard.ground import fov_status
from tests.onboard.test_autopilot import heartbeat, sender
from tests.search.flights import photo
from tests.sources.test_mavlink import attitude, packed, position
from tests.video import write_flight


@pytest.fixture(scope="module")
def detector(model_options):
    with Detector(model_options[1], person_px=(16, 60), backend="onnxruntime") as detector:
        yield detector


@pytest.fixture(scope="module")
def short_clip(tmp_path_factory):
    return write_flight(tmp_path_factory.mktemp("short") / "clip.mp4", [(100, 200)], length=360)


def test_a_program_chooses_the_aircraft_and_the_camera_of_several(detector, short_clip, tmp_path):
    entries = [
        (tenth / 10, message, sender(system))
        for tenth in range(20)
        for system in (1, 2)
        for message in (
            *(heartbeat(), position(45 + system), attitude(0, 0, 0)),
            *(fov_status(fov_deg, 100 * tenth) for fov_deg in (60, 20)),
        )
    ]
    (tmp_path / "a.tlog").write_bytes(b"".join(packed(*entry) for entry in entries))

    def fly(name, **choice):
        alerts, log = [], {"telemetry": str(tmp_path / "a.tlog"), "telemetry_offset_s": 0.5}
        search_live(short_clip, tmp_path / name, alerts.append, detector, mount=(0, -90, 0), **log, **choice)
        return round(alerts[-1].lat), 9 - alerts[-1].lon

    (first_lat, wide), (second_lat, narrow) = fly("a"), fly("b", mavlink_system=2, mavlink_camera=2)
    assert (first_lat, second_lat) == (46, 47)
    assert narrow / wide == pytest.approx(0.31, abs=0.02)  # tan 10 over tan 30
    with pytest.raises(UsageError, match="1 to 255"):
        fly("c", mavlink_system=0)


def test_a_run_after_a_power_cut_gives_no_number_that_the_ground_may_have_heard(detector, tmp_path):
    (out := tmp_path / "out").mkdir()
    Reservation(out).keep_ahead_of(3)
    photo(tmp_path / "a.jpg", 0, [(0, 0)])
    search_files(tmp_path / "a.jpg", out, detector)
    assert [find.number for find in Mission(out).finds()] == [201]
