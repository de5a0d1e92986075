"""The examples of docs/api.md run as printed, each in ten lines, with the bundled models."""

import re
import threading
from pathlib import Path

import numpy as np
import pytest

from sar_detect import Detector, Lens, Locator, Mission, Pose, SarError, UsageError, search_files, search_live
from sar_detect.geo.plane import Plane
from sar_detect.synthetic.flight import write_flight
from tests import video
from tests.geo.scenes import lat_lon, write_dem
from tests.models import blob_model
from tests.search.flights import photo

PAGE = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")


def run_example(heading, capsys, index=0):
    code = re.findall(r"```python\n(.*?)```", PAGE.partition(f"## {heading}\n")[2], re.DOTALL)[index]
    assert len(code.splitlines()) <= 10
    names = {}
    exec(code, names)
    return names, capsys.readouterr().out.splitlines()


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    flight = write_flight(folder / "drawn")
    (folder / "CARD").mkdir()
    for number, path in enumerate(flight.photos[2:4], 31):
        path.rename(folder / f"CARD/DJI_00{number}.JPG")
    return folder, flight


@pytest.fixture(autouse=True)
def beside_the_card(flight, monkeypatch):
    monkeypatch.chdir(flight[0])


def test_files_are_searched_and_their_finds_read(flight, capsys):
    _, printed = run_example("Search files", capsys)
    assert [line.split()[1] for line in printed] == ["searched"] * 2
    names, printed = run_example("Read the finds", capsys)
    finds = names["mission"].finds()
    assert [line.split()[0] for line in printed[:-1]] == [str(find.number) for find in finds]
    people = np.array(flight[1].people_lat_lon)[:, ::-1]
    assert min(np.hypot(*Plane(*find.position[:2]).to_metres(people).T).min() for find in finds) < 1
    names, printed = run_example("Add a colour", capsys)
    assert printed[0] == "{'orange': 2, '#1e5ad2': 2} of 2" and "possible person" in printed[1]


def test_a_pixel_is_put_on_the_ground(capsys):
    names, printed = run_example("Put a pixel on the ground", capsys)
    east_north = Plane(46.8424, -91.9938).to_metres(np.array([names["position"][1::-1]]))[0]
    assert east_north == pytest.approx((40, 0), abs=0.05) and "lat=44.5" in printed[0]
    with pytest.raises(SarError, match="no position fix"):
        Locator().locate_pixel(Pose(), Lens.from_fov(82), (1920, 1080), 0, 0)
    with pytest.raises(UsageError, match="outside"):
        Locator().locate_in_photo("CARD/DJI_0031.JPG", 5000, 0)


def test_pictures_are_searched_alone_and_together(capsys):
    assert len(run_example("Find people in one picture", capsys)[0]["people"])
    assert sum(int(line.split()[-1]) for line in run_example("Find people in one picture", capsys, 1)[1])


def test_a_live_search_calls_back_with_the_numbers_that_review_shows(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = blob_model(tmp_path / "blob.onnx")  # whether a drawn person reaches an alert hangs on the weights
    monkeypatch.setattr(
        "sar_detect.onboard.embedding.Detector", lambda preset: Detector(model, preset, backend="onnxruntime")
    )
    video.write_subtitles(video.write_flight(Path("flight.mp4"), [(100, 300), (220, 200)], length=480), 24)
    told = {
        int(line.split()[0]): float(line.split()[4]) for line in run_example("Search live video", capsys)[1]
    }
    assert told == pytest.approx(
        {find.number: find.position.lon for find in Mission("results").finds()}, abs=3e-5
    )
    assert len(told) == 2


def test_a_live_search_reports_its_health_and_stops_when_told(tmp_path):
    stop, states = threading.Event(), []

    def on_health(health):
        states.append(health.searching)
        if health.searching:
            stop.set()

    clip = video.write_flight(tmp_path / "long.mp4", length=2000)
    with Detector(blob_model(tmp_path / "blob.onnx"), backend="onnxruntime") as detector:
        search_live(clip, tmp_path / "out", print, detector, on_health=on_health, stop=stop)
    assert True in states and states[-1] is False
    assert list(Mission(tmp_path / "out").records.values())[-1].reason == "stopped before the file's end"


def test_numbers_from_numpy_are_stored_like_any_others(tmp_path):
    write_dem(tmp_path / "dem.tif", lambda east, north: 200 + 0 * east)
    locator = Locator(tmp_path / "dem.tif", takeoff=np.array(lat_lon(0, 0)), fov_deg=np.float32(89))
    photo(tmp_path / "a.jpg", 0, [(0, 0)])
    with Detector(blob_model(tmp_path / "blob.onnx"), backend="onnxruntime") as detector:
        mission = search_files(tmp_path / "a.jpg", tmp_path / "out", detector, locator)
    mission.mark(next(iter(mission.records)), np.float32([1, 2, 30, 40]))
    assert [find.position.on_terrain for find in Mission(tmp_path / "out").finds()] == [True, True]
    with pytest.raises(UsageError, match="datum"):
        Locator(tmp_path / "dem.tif", "msl")


def test_a_live_search_that_could_not_record_raises(tmp_path):
    clip = video.write_flight(tmp_path / "clip.mp4", length=300)
    detector = Detector(blob_model(tmp_path / "blob.onnx"), backend="onnxruntime")
    with detector, pytest.raises(SarError, match="disk full"):
        search_live(clip, tmp_path / "out", print, detector, max_disk_gb=1e-9)
