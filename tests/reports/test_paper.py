"""The report and the sheets, as Chromium prints them."""

import itertools
import re
import shutil
import subprocess

import cv2
import numpy as np
import pytest
import shapely
from pyproj import Proj

from sar_detect.cli.main import sar_detect
from sar_detect.reports.contents import Report
from sar_detect.reports.paper_map import Cartographer
from tests.geo.scenes import lat_lon, pose, searched
from tests.reports.grounds import fly, write_mbtiles

PLACES = [(1000 + 120 * column, 1000 + 120 * row) for row in range(4) for column in range(4)]
NOTE = "<b>Red coat</b>\n" + "by the stream, " * 300


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Sixteen confirmed people within 9 m, another in a stray photo, and one without a position."""
    folder = tmp_path_factory.mktemp("paper") / "North ridge"
    records = [searched(pose(), PLACES), searched(pose(900)), searched(pose(17_000), [(2000, 1500)])]
    records += [searched(pose(50, yaw_deg=None), [(9, 9)]), searched(pose(-30_000))]
    records += [searched(pose(east)) for east in range(90, 900, 90)]
    records[0].taken_at = "2026-05-04T10:00:00"
    mission = fly(folder, records)
    for find in mission.finds():
        mission.judge([find.shown[1].id], "person", NOTE * (find.number == 1))
    return folder


def printed(tab, path, paper):
    """The text of each page."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs Poppler's pdftotext")
    tab.goto(path.as_uri())
    text = subprocess.run(
        ["pdftotext", "-", "-"], input=tab.pdf(format=paper), capture_output=True, check=True
    )
    return text.stdout.decode().split("\f")[:-1]


@pytest.fixture
def tab(browser):
    with browser.new_page() as tab:
        yield tab


def test_every_confirmed_find_has_its_number_on_a_map_clear_of_the_others(folder, tab, tmp_path):
    own = write_mbtiles(
        tmp_path / "a.mbtiles", {13: ((200, 200, 200), 1)}, facts={"attribution": "<a>© Us</a>"}
    )
    assert sar_detect(["report", str(folder), "--map", str(own)]) == 0
    tab.goto((folder / "reports/report.html").as_uri())
    search, stray = tab.locator(".map").all()
    labels = search.locator("text.label")
    assert sorted(labels.all_text_contents()) == sorted(f"#{number}" for number in range(1, 17))
    boxes = labels.evaluate_all(
        "all => all.map(each => each.getBBox()).map(b => [b.x, b.y, b.width, b.height])"
    )
    boxes = [shapely.box(x + 2, y + 2, x + width - 2, y + height - 2) for x, y, width, height in boxes]
    assert not any(a.intersects(b) for a, b in itertools.combinations(boxes, 2))
    assert stray.locator("text.label").all_text_contents() == ["#17"] and search.locator("image").count() == 1
    text = tab.inner_text("body")
    assert "Off the map: 1 picture, 30 km to the west" in text and "© Us" in text and "UTM zone 32T" in text


def test_each_page_has_the_mission_the_date_and_the_datum(folder, tab):
    assert sar_detect(["report", str(folder)]) == 0
    pages = printed(tab, folder / "reports/report.html", "A4")
    assert len(pages) > 4
    for page in pages:
        assert "North ridge" in page and "Flown 2026-05-04" in page and "Datum WGS 84" in page


def test_a_sheet_is_one_page_whose_qr_code_gives_the_place(folder, tab):
    assert sar_detect(["report", str(folder), "--find", "#1"]) == 0
    path = folder / "reports/sheet-1.html"
    tab.goto(path.as_uri())
    picture = cv2.imdecode(np.frombuffer(tab.locator(".qr").screenshot(), np.uint8), cv2.IMREAD_GRAYSCALE)
    address = cv2.QRCodeDetector().detectAndDecode(cv2.resize(picture, None, fx=3, fy=3))[0]
    place = re.fullmatch(r"geo:(.+)\?q=\1", address)[1]
    assert [float(degrees) for degrees in place.split(",")] == pytest.approx(lat_lon(-25, 12.5), abs=2e-6)
    (page,) = printed(tab, path, "Letter")
    assert "<b>Red coat</b>" in page and place.replace(",", ", ") in page and "Datum WGS 84" in page


def test_a_find_without_a_position_gets_no_qr_code_and_a_wrong_number_no_sheet(folder, capsys):
    assert sar_detect(["report", str(folder), "--find", "18"]) == 0
    assert "#18 has no position, so no QR code" in capsys.readouterr().out
    text = (folder / "reports/sheet-18.html").read_text("utf-8")
    assert "QR" not in text and "The aircraft, not the person" in text
    assert sar_detect(["report", str(folder), "--find", "99"]) == 2
    assert sar_detect(["report", str(folder), "--find", "1", "--format", "csv"]) == 2


@pytest.mark.parametrize(
    ("lat", "lon", "zone"), [(46.8, 11.9, 32), (-43.6, 170.1, 59), (-16.8, 179.9999, 60)]
)
def test_the_grid_reads_as_a_find_s_utm(tmp_path, lat, lon, zone):
    report = Report(fly(tmp_path, [searched(pose(lat=lat, lon=lon), [(1000, 700)])]))
    (entry,) = report.entries
    drawn = Cartographer(report).of_find(entry)
    utm = Proj(proj="utm", zone=zone, south=lat < 0, ellps="WGS84")(*entry.position[1::-1])
    dot, lines = shapely.Point(drawn.dots[0][1:3]), [line for line in drawn.grid if line.text]
    assert {line.text[-1] for line in lines} == {"E", "N"}
    for text, *ends in lines:
        measured_m = (
            dot.distance(shapely.LineString(np.reshape(ends, (2, 2)))) * drawn.bar_m / drawn.bar_length
        )
        assert measured_m == pytest.approx(abs(utm[text[-1] == "N"] - int(text[:-1])), abs=0.5)


def test_each_note_runs_in_its_own_direction(tab, tmp_path):
    mission = fly(tmp_path / "results", [searched(pose(), PLACES[:1])])
    for by, note in ("Anna", "Red coat!"), ("Ben", "هذه صخرة!"):
        mission.reviewer(by).judge([mission.finds()[0].shown[1].id], "person", note)
    for name, file in ("html", "report.html"), ("sheet", "sheets.html"):
        assert sar_detect(["report", str(mission.folder), "--format", name]) == 0
        tab.goto((mission.folder / "reports" / file).as_uri())
        ways = tab.locator(".note span").evaluate_all("all => all.map(n => getComputedStyle(n).direction)")
        assert ways == ["ltr", "rtl"]
