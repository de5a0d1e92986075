import base64
import errno
import io
import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from types import SimpleNamespace
from xml.etree import ElementTree

import av
import cv2
import numpy as np
import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from benchmarks.stream_rig import free_port
from sar_detect.errors import UsageError
from sar_detect.mission.catalogue import Catalogue
from sar_detect.mission.finds import is_reviewers, next_number
from sar_detect.mission.numbers import Reservation, highest_reserved
from sar_detect.models.bundle import BUNDLED
from sar_detect.models.spec import METADATA_KEY
from sar_detect.onboard.alerts import _is_bundled
from sar_detect.onboard.annotation import AnnotatedVideo
from sar_detect.onboard.cot import CursorOnTarget, cot_channel
from sar_detect.onboard.destinations import StatusText
from sar_detect.onboard.ground_video import GroundVideo
from sar_detect.onboard.outbox import Outbox
from sar_detect.onboard.recorder import Recorder
from sar_detect.sources.channel import Courier
from sar_detect.sources.photos import decode_photo
from sar_detect.store.folder import Writer
from sar_detect.store.pictures import find_picture
from tests.onboard.ground import Atak, TakServer, serving
from tests.onboard.test_alerts import Flight, Radio, alert, searching
from tests.video import wait_for

RED, BLUE = (220, 20, 20), (20, 20, 220)
ERROR, WARNING, INFO = mavlink.MAV_SEVERITY_ERROR, mavlink.MAV_SEVERITY_WARNING, mavlink.MAV_SEVERITY_INFO


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the pictures of two jackets on rough ground."""
    monkeypatch.setattr(CursorOnTarget, "turn_s", 0.01)
    monkeypatch.setattr("sar_detect.onboard.cot._PICTURE_EVERY_S", 0.05)
    rgb = np.random.default_rng(0).integers(60, 160, (300, 300, 3), np.uint8)
    (tmp_path / "out").mkdir()
    for name, colour in ("red", RED), ("blue", BLUE):
        rgb[130:170, 130:170] = colour
        (tmp_path / "out" / name).write_bytes(find_picture(rgb, (130, 130, 170, 170)))
    return tmp_path / "out"


def uids(events):
    return {event.get("uid").replace("sar-detect-SAR-", "") for event in list(events)}


def jackets(events):
    images = (event.findtext("detail/image") for event in list(events))
    pictures = [decode_photo(base64.b64decode(text), "sent") for text in images if text]
    return ["red" if np.argmax(rgb[len(rgb) // 2, len(rgb) // 2]) == 0 else "blue" for rgb in pictures]


@pytest.mark.parametrize(("peer", "scheme"), [(Atak, "tcp"), (TakServer, "tcp"), (TakServer, "stcp")])
def test_markers_and_each_picture_arrive_over_tcp_while_the_search_goes_on(folder, peer, scheme):
    with serving(peer) as ground, cot_channel(f"{scheme}://127.0.0.1:{ground.port}") as channel:
        with Outbox(CursorOnTarget(channel, "SAR", folder), searching) as outbox:
            first = alert(1, picture="red")
            outbox.post(first)
            outbox.post(alert(2, picture="not on the disk"))
            wait_for(lambda: uids(ground.events) == {"status", "a-1", "a-2"} and jackets(ground.events))
            outbox.post(alert(1, revision=2, picture="blue", unix_s=first.unix_s))
            wait_for(lambda: "blue" in jackets(ground.events))
            assert channel.failure is None
        assert jackets(ground.events) == ["red", "blue"]
        assert scheme == "tcp" or ground.connections == 1


def test_an_atak_that_is_away_is_told_as_down_and_gets_everything_when_it_comes(folder):
    port = free_port()
    channel = cot_channel(f"tcp://127.0.0.1:{port}")
    with channel, Outbox(CursorOnTarget(channel, "SAR", folder), searching) as outbox:
        outbox.post(alert(1, picture="red"))
        for _ in range(2):
            wait_for(lambda: "refused" in (channel.failure or ""))
            with serving(Atak, port) as atak:
                assert wait_for(lambda: jackets(atak.events)) == ["red"]
            outbox.post(alert(2))


@pytest.mark.parametrize(("port", "is_stream"), [(4242, False), (8087, True), (8088, True), (5000, False)])
def test_tcp_to_a_server_s_usual_port_stays_a_stream(port, is_stream):
    assert isinstance(cot_channel(f"tcp://127.0.0.1:{port}"), Courier) != is_stream


@pytest.mark.parametrize(
    ("has_folder", "picture", "expected"),
    [(True, "red", ["red", "red"]), (False, "red", []), (True, "../private", [])],
)
def test_over_udp_the_marker_goes_first_and_only_the_folder_s_picture_follows_small(
    folder, udp_listener, monkeypatch, has_folder, picture, expected
):
    monkeypatch.setattr("sar_detect.onboard.cot._PICTURE_EVERY_S", 0)
    shutil.copy(folder / "red", folder.parent / "private")
    with cot_channel(f"udp://127.0.0.1:{udp_listener.getsockname()[1]}") as channel:
        wait_for(lambda: channel.openings)
        link = CursorOnTarget(channel, "SAR", folder if has_folder else None)
        for is_repeat in (False, True, True):
            link.send_alert(alert(picture=picture), is_repeat)
            link.send_picture()
    events = [ElementTree.fromstring(udp_listener.recv(4000)) for _ in range(3 + len(expected))]
    assert (jackets(events[:1]), jackets(events)) == ([], expected)
    udp_listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        udp_listener.recv(4000)


@pytest.mark.parametrize(("finder", "loud", "quiet"), [("person", ERROR, WARNING), ("colour", WARNING, INFO)])
def test_no_lost_packet_keeps_an_alert_from_being_raised(finder, loud, quiet):
    sent = []
    radio = SimpleNamespace(send=lambda message: sent.append(message.severity), reconnections=1)
    link, told = StatusText(radio), alert(finder=finder, colour="red")
    for repeats in range(6):
        link.send_alert(told, repeats > 0)
    radio.reconnections += 1
    link.send_alert(told, False)
    assert sent == [loud] * 4 + [quiet] * 2 + [loud]


def test_an_alert_of_the_last_moment_goes_twice_and_a_better_picture_costs_a_radio_nothing():
    radio, first = Radio(), alert(1, picture="a")
    radio.is_clear.set()
    with Outbox(radio, searching) as outbox:
        outbox.post(first)
        wait_for(lambda: radio.sent)
        outbox.post(alert(1, revision=2, picture="b", unix_s=first.unix_s))
        outbox.post(alert(2))
    assert sorted(radio.sent) == [(1, 1, False), (1, 2, True), (2, 1, False), (2, 1, True)]


def test_a_better_picture_revises_an_alert_and_nothing_else_of_it(tmp_path):
    flight = Flight(tmp_path)
    flight.see(0, 0.9, picture="cut")
    (first,) = flight.news
    assert flight.see(2, 0.9, north_m=1, picture="whole") == [(1, 2)]
    assert (flight.news[0].picture, flight.news[0].lat) == ("whole", first.lat)
    assert flight.see(4, 0.9, picture="whole") == []


def is_near(rgb, colour):
    return np.abs(rgb.astype(int) - colour).max() < 40


@pytest.fixture
def showing(folder):
    """Sends a blue frame and an alert with a red picture."""

    def show(link):
        link.send_heartbeat(searching())
        link.send_alert(alert(picture="red"), False)
        with AnnotatedVideo([link.screen]) as video:
            video.add(0, np.full((1080, 1920, 3), BLUE, np.uint8), [((100, 100, 140, 160), "#1")])

    return show


def test_a_station_that_joins_late_gets_the_video_and_the_alert_s_picture_and_then_its_end(folder, showing):
    port, datagrams = free_port(socket.SOCK_DGRAM), []

    def listen():
        with suppress(socket.timeout):
            while True:
                datagrams.append(station.recv(2**16))

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as station:
        with GroundVideo(f"udp://127.0.0.1:{port}", 500, folder) as link:
            showing(link)
            wait_for(lambda: link.failure == "connection refused")
            station.bind(("127.0.0.1", port))
            station.settimeout(1)
            (listener := threading.Thread(target=listen)).start()
            wait_for(lambda: link.failure is None and b"".join(datagrams).count(b"\0\0\1\x67") > 1)
        listener.join()
    with av.open(io.BytesIO(b"".join(datagrams))) as container:
        frames = []
        for packet in container.demux():
            with suppress(av.InvalidDataError):  # until the first key frame
                frames += packet.decode()
        first, last = (frames[at].to_ndarray(format="rgb24") for at in (0, -1))
    assert max(map(len, datagrams)) <= 1316
    assert is_near(first[200, 520], BLUE) and is_near(first[120, 1160], RED)
    assert is_near(last[200, 520], (0, 0, 0))


@pytest.mark.skipif(not shutil.which("gst-launch-1.0"), reason="needs GStreamer")
def test_the_ground_stations_gstreamer_pipeline_plays_the_rtp_stream(folder, showing, tmp_path):
    port = free_port(socket.SOCK_DGRAM)
    pipeline = (
        f"udpsrc address=127.0.0.1 port={port} ! application/x-rtp,media=video,clock-rate=90000,"
        "encoding-name=H264 ! rtph264depay wait-for-keyframe=true ! decodebin ! videoconvert ! "
        "pngenc snapshot=true ! filesink location=shown.png"
    )
    link = GroundVideo(f"rtp://127.0.0.1:{port}", 2000, folder)
    showing(link)
    with link:
        subprocess.run(["gst-launch-1.0", "-q", *pipeline.split()], cwd=tmp_path, timeout=60, check=True)
    rgb = cv2.imread(str(tmp_path / "shown.png"))[..., ::-1]
    assert is_near(rgb[200, 520], BLUE) and is_near(rgb[120, 1160], RED)


@pytest.mark.parametrize(
    ("url", "source", "message"),
    [
        ("rtsp://me:secret@127.0.0.1/a", "", r"\*\*\*@127.0.0.1/a: give the ground station"),
        ("rtp://0.0.0.0:5600", "", "own address"),
        ("udp://127.0.0.1", "", "own address"),
        ("rtp://localhost:5600", "rtp://0.0.0.0:5600", "another port"),
    ],
)
def test_a_wrong_address_for_the_video_is_refused(url, source, message):
    with pytest.raises(UsageError, match=message):
        GroundVideo(url, 2000, None, source)


def test_a_number_that_never_reached_the_disk_is_not_given_again(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def search(highest, *numbers):
        with Recorder(tmp_path, 1e9) as recorder:
            above = recorder.reserve_numbers(highest)
            for number in numbers:
                recorder.add(alert(number))
        return above

    assert (search(0, 1, 2), search(2)) == (0, 2)
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "append", refuse)
        search(2, 3, 450)
    assert search(2) == search(2) >= 450


@pytest.mark.parametrize("told", [1, 699, 700, 799, 800, 899, 1000, 1750])
def test_after_a_power_cut_numbers_jump_ahead_also_over_those_of_reviewers(tmp_path, told):
    Reservation(tmp_path).keep_ahead_of(told)
    catalogue = Catalogue()
    catalogue.reserve(highest_reserved(tmp_path))
    passed_over = [n for n in range(told + 1, next_number(catalogue.highest)) if not is_reviewers(n)]
    assert 100 <= len(passed_over) <= 200


@pytest.mark.parametrize("path", sorted(BUNDLED.glob("*.onnx")), ids=lambda path: path.stem)
def test_each_bundled_model_is_known_by_the_end_of_its_file(path):
    metadata = {each.key: each.value for each in pytest.importorskip("onnx").load(path).metadata_props}
    assert _is_bundled(metadata)
    assert not _is_bundled({METADATA_KEY: metadata[METADATA_KEY].replace('"', "'")})
