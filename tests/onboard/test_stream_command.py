import argparse
import base64
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from benchmarks.stream_rig import METRES_A_PIXEL, PASSWORD, START, SYSTEM, Aircraft, RtspServer, free_port
from sar_detect.cli import stream as command
from sar_detect.cli.detector_options import detector_from
from sar_detect.cli.stream_options import BUNDLED_ALERT_SCORE, with_config
from sar_detect.errors import UsageError
from sar_detect.models.bundle import bundled_model
from sar_detect.onboard.alerts import default_alert_score
from sar_detect.sources.video import Video
from tests.folders import clear_finds, read_records
from tests.models import blob_model
from tests.onboard.ground import Atak, serving
from tests.video import wait_for

needs_mediamtx = pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs the RTSP server mediamtx")


def parse(*arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return parser.parse_args(list(map(str, arguments)))


def chosen_alert_score(*options):
    args = with_config(parse("clip.mp4", "--backend", "onnxruntime", "--precision", "fp32", *options))
    with detector_from(args) as detector:
        return args.alert_score or default_alert_score(detector)


@pytest.mark.parametrize(
    ("models", "options", "expected"),
    [
        ([], ["--min-score", 0.3], BUNDLED_ALERT_SCORE),
        ([], ["--min-score", 0.95], 0.95),
        (["scout", "expert"], [], BUNDLED_ALERT_SCORE),
        (["scout", "other"], [], 0.25),
        (["other"], ["--min-score", 0.1], 0.25),
        (["other"], ["--min-score", 0.4], 0.4),
        (["other"], ["--min-score", 0.1, "--alert-score", 0.1], 0.1),
    ],
)
def test_only_the_alert_score_option_lowers_the_models_own_threshold(tmp_path, models, options, expected):
    for name in models:
        path = tmp_path / f"my-{name}.onnx"
        blob_model(path, "expert") if name == "other" else shutil.copy(bundled_model(name), path)
        options = [*options, "--engine", path]
    assert chosen_alert_score(*options) == expected


def test_an_alert_score_that_tracks_are_not_kept_for_is_refused():
    with pytest.raises(UsageError, match="lower --min-score too"):
        with_config(parse("clip.mp4", "--alert-score", 0.1))


def test_a_find_below_the_alert_score_is_kept_and_counted_but_not_sent(stream, clip):
    search = stream(clip, "--alert-score", 0.99)
    assert search.wait() == 0
    assert not search.alerts and search.lines[-1]["weaker_finds"] == 2
    assert len(clear_finds(search.folder)) == 2


def test_a_file_plays_as_if_live_and_a_dead_link_stalls_nothing(stream, clip, udp_listener):
    cot = f"udp://127.0.0.1:{udp_listener.getsockname()[1]}"
    dead = f"tcp:127.0.0.1:{free_port()}"
    search = stream(clip, "--annotate", "--alert-cot", cot, "--alert-mavlink", dead, "--callsign", "<A&B>")
    assert search.wait() == 0
    assert sorted(search.alerts) == [1, 2]
    assert all((search.folder / alert["picture"]).exists() for alert in search.alerts.values())
    assert (search.lines[0]["state"], search.lines[-1]["state"]) == ("NOT SEARCHING", "NOT SEARCHING")
    assert "MAVLink link DOWN" in search.errors

    records = read_records(search.folder)
    assert len(records) + sum(record.dropped for record in records) == 60
    assert sorted(find.number for find in clear_finds(search.folder)) == [1, 2]
    with Video(next(search.folder.glob("*.mp4"))) as video:
        assert list(video.read())

    callsigns = set()
    while not {"<A&B> person 2 (NO POSITION)", "<A&B> NOT SEARCHING"} <= callsigns:
        callsigns.add(ElementTree.fromstring(udp_listener.recv(4096)).find("detail/contact").get("callsign"))


def test_atak_gets_the_picture_of_a_whole_person_who_came_in_over_the_edge(stream, clip):
    with serving(Atak) as atak:
        search = stream(clip, "--alert-cot", f"tcp://127.0.0.1:{atak.port}")
        assert search.wait() == 0
    sent = {base64.b64decode(event.findtext("detail/image", "")) for event in atak.events}
    assert len(search.alerts) == 2
    for alert in search.alerts.values():
        top, bottom = map(int, re.search(r"-(\d+)-\d+-(\d+)\.jpg", alert["picture"]).groups())
        assert top > 0 and bottom < 240
    assert any((search.folder / alert["picture"]).read_bytes() in sent for alert in search.alerts.values())
    assert not list(search.folder.glob(".numbers*"))


def test_a_number_told_just_before_a_power_cut_is_not_given_again(stream, clip):
    stuck_disk = (
        "import time; from sar_detect.store.folder import Writer; Writer.append = lambda *_: time.sleep(99)"
    )
    first = stream(clip, prelude=stuck_disk)
    wait_for(lambda: first.alerts)
    first.process.kill()
    first.wait()
    second = stream(clip)
    assert second.wait() == 0 and min(second.alerts) > max(first.alerts)


@needs_mediamtx
def test_a_flight_with_a_server_that_dies_and_returns(stream, clip, tmp_path):
    def open_gap():
        records = sorted(read_records(search.folder), key=lambda r: (r.time_s, r.status == "failed"))
        return next((r for r in records[-1:] if r.status == "failed" and r.end_s is None), None)

    with RtspServer(tmp_path) as server, Aircraft(clip, server.url) as aircraft:
        search = stream(server.url, *aircraft.options)
        wait_for(lambda: any(text.endswith("m if level") for text in aircraft.texts))
        told = len(aircraft.texts)  # the start, or a busy machine, may have made gaps of their own
        server.kill()
        wait_for(lambda: any(re.match("SAR NOT SEARCHING.*no signal", t) for t in aircraft.texts[told:]))
        wait_for(lambda: "refused" in search.heartbeat.get("trouble", ""))
        outage = wait_for(open_gap)  # on the disk while it lasts
        server.start()
        wait_for(
            lambda: any(r.was_searched and r.time_s > outage.time_s for r in read_records(search.folder))
        )
        wait_for(lambda: search.heartbeat["state"] == "searching")
        search.process.terminate()
        assert search.wait() == 0
        wait_for(lambda: aircraft.texts[-1].endswith("stopped"))

    records = read_records(search.folder)
    (gap,) = [record for record in records if record.key == outage.key]
    times_s = [record.time_s for record in records if record.was_searched]
    assert min(times_s) <= gap.time_s < gap.end_s <= max(times_s)
    assert not [time_s for time_s in times_s if gap.time_s < time_s < gap.end_s]

    alert = next(alert for alert in search.alerts.values() if "lat" in alert)
    person_m, aircraft_m = START.to_metres(
        np.array([[alert["lon"], alert["lat"]], [alert["aircraft_lon"], alert["aircraft_lat"]]])
    )
    from_middle_px = np.reshape(alert["box"], (2, 2)).mean(0) - (160, 120)
    assert person_m - aircraft_m == pytest.approx(from_middle_px * (1, -1) * METRES_A_PIXEL, abs=0.1)
    assert abs(person_m[0]) == pytest.approx(1.2, abs=0.2)
    assert alert["ground"] == "level"

    assert {message.get_type() for message in aircraft.heard} == {"HEARTBEAT", "STATUSTEXT", "COMMAND_LONG"}
    commands = [message for message in aircraft.heard if message.get_type() == "COMMAND_LONG"]
    assert {(c.command, c.target_system) for c in commands} == {
        (mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, SYSTEM)
    }
    assert (aircraft.heard[-1].get_srcSystem(), aircraft.heard[-1].get_srcComponent()) == (SYSTEM, 191)

    written = [str(path).encode() + path.read_bytes() for path in search.folder.rglob("*.*")]
    assert not any(
        PASSWORD.encode() in text for text in [*written, f"{search.lines}{search.errors}".encode()]
    )


@needs_mediamtx
def test_preflight_passes_a_sound_aircraft(clip, model_options, tmp_path, monkeypatch):
    for patience in ("_CAMERA_WAIT_S", "_LINK_WAIT_S"):
        monkeypatch.setattr(f"sar_detect.onboard.preflight.{patience}", 30)
    with RtspServer(tmp_path) as server, Aircraft(clip, server.url) as aircraft:
        checks = list(
            command.preflight(parse(server.url, *aircraft.options, *model_options, "--out", tmp_path / "out"))
        )
    assert [check.subject for check in checks] == ["camera", "telemetry", "engine", "disk", "link"]
    assert not [check for check in checks if check.status == "problem"]


def test_preflight_names_each_problem(tmp_path, monkeypatch):
    monkeypatch.setattr("sar_detect.onboard.preflight._CAMERA_WAIT_S", 0.3)
    monkeypatch.setattr("sar_detect.onboard.preflight._LINK_WAIT_S", 0.3)
    dead = f"127.0.0.1:{free_port()}"
    options = [
        "--telemetry",
        f"tcp:{dead}",
        "--alert-cot",
        f"udp://{dead}",
        "--engine",
        tmp_path / "none.onnx",
    ]
    checks = list(
        command.preflight(
            parse(f"rtsp://me:{PASSWORD}@{dead}", *options, "--out", tmp_path, "--max-disk-gb", 0.01)
        )
    )
    assert [check.status for check in checks] == ["problem"] * 5
    assert PASSWORD not in str(checks)


def test_the_command_line_overrules_the_config_file(tmp_path):
    config = tmp_path / "stream.toml"
    text = 'source = "csi://0"\nmount = [0, -90, 0]\nengine = ["a", "b"]\n'
    text += 'alert_json = true\nfov = 70\npreset = "accurate"\n'
    config.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    args = with_config(parse("--config", config, "--fov", 60))
    assert (args.source, args.mount, args.engine, args.alert_json) == (
        "csi://0",
        [0, -90, 0],
        ["a", "b"],
        True,
    )
    assert (args.fov, args.preset) == (60, "accurate")
    assert with_config(parse("--preset", "live", "--config", config)).preset == "live"


def test_a_config_file_may_name_the_home_folder(tmp_path):
    (tmp_path / "stream.toml").write_text('source = "csi://0"\nout = "~/results"')
    assert with_config(parse("--config", tmp_path / "stream.toml")).out == Path.home() / "results"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('source = "a"\nalert-kot = "b"', "alert-kot"),
        ('source = "a"\nfov = "wide"', "--fov"),
        ('source = "a"\nalert-pictures = false', "alert-pictures"),
        ('source = "a"\nalert-mavlink = "telemetry"', "needs a live MAVLink link"),
        ("source: a", "line 1"),
        ("fov = 60", "name a SOURCE"),
        (f'sorce = "rtsp://me:{PASSWORD}@camera"', r"sorce=rtsp://\*\*\*@camera"),
    ],
)
def test_a_wrong_config_file_is_explained(tmp_path, text, message):
    (tmp_path / "stream.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        with_config(parse("--config", tmp_path / "stream.toml"))


def test_the_shipped_config_file_is_valid():
    args = with_config(parse("--config", Path(__file__).parents[2] / "deploy" / "stream.toml"))
    assert args.alert_mavlink == args.telemetry
    width_px = int(re.search(r"width=(\d+)", args.source)[1])  # of the IMX219's 3280, which span 62.2 degrees
    assert np.tan(np.radians(args.fov / 2)) == pytest.approx(
        np.tan(np.radians(31.1)) * width_px / 3280, rel=0.01
    )
