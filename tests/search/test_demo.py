import shlex
import subprocess

import numpy as np

from sar_detect.cli.main import sar_detect
from sar_detect.geo.plane import Plane
from sar_detect.synthetic import flight
from tests.folders import read_records, write


def test_the_bundled_models_find_the_drawn_people_where_they_are(tmp_path, capsys, monkeypatch):
    flights = []

    def watched(folder, real=flight.write_flight):
        flights.append(real(folder))
        return flights[0]

    monkeypatch.setattr(flight, "write_flight", watched)
    monkeypatch.setenv("PATH", "")  # as after `make demo`, whose environment is not activated
    assert sar_detect(["demo", "--out", str(tmp_path), "--preset", "fast"]) == 0
    printed = capsys.readouterr().out
    assert "SYNTHETIC" in printed
    words = shlex.split(printed.rpartition("Check the finds with: ")[2])
    with subprocess.Popen([*words, "--no-browser"], stdout=subprocess.PIPE, text=True) as review:
        first_line = review.stdout.readline()
        review.kill()
    assert first_line.startswith("Review at http://127.0.0.1:")
    records = read_records(tmp_path)
    assert [record.status for record in records] == ["searched"] * 9 + ["partial"]

    plane = Plane(*flights[0].people_lat_lon[0])
    people = plane.to_metres(np.array(flights[0].people_lat_lon)[:, ::-1])
    found = plane.to_metres(np.array([(s.lon, s.lat) for record in records for s in record.detections]))
    distances_m = np.linalg.norm(people[:, None] - found, axis=2).min(1)
    assert np.mean(distances_m < 0.5) >= 0.5


def test_the_demo_keeps_out_of_a_real_search(tmp_path):
    write(tmp_path, preset="balanced")
    assert sar_detect(["demo", "--out", str(tmp_path)]) == 2
    assert not (tmp_path / "synthetic_flight").exists()
