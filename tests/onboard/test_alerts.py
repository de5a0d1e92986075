import os
import socket
import sys
import threading
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from sar_detect import Mission
from sar_detect.errors import UsageError
from sar_detect.geo.ground import IF_LEVEL
from sar_detect.onboard.alerts import AlertBook, Health
from sar_detect.onboard.cot import CursorOnTarget, cot_channel
from sar_detect.onboard.destinations import StatusText, health_text
from sar_detect.onboard.outbox import Destination, Outbox
from sar_detect.sources.channel import Channel
from sar_detect.sources.mavlink import MavlinkLink
from sar_detect.store.folder import Writer
from sar_detect.store.records import Alert, FrameRecord, Sighting
from tests.video import wait_for

BOX = (0, 0, 9, 9)
DEGREES_A_METRE = 1 / 111_150


def alert(number=1, **fields):
    place = {"lat": -46.12345, "lon": -179.12345, "error_m": 123.4, "ground": "level"}
    return Alert(
        **{
            "number": number,
            "revision": 1,
            "unix_s": time.time(),
            "score": 1,
            "id": "a",
            "track": 1,
            "box": BOX,
            **place,
            **fields,
        }
    )


def searching():
    return Health(trouble=None, fps=15)


class Flight:
    """A live search without pictures: tracks go through the mission to its alerts."""

    def __init__(self, folder, min_evidence=0.3, min_score=1.0, id_="live"):
        self.folder, self.id, self.mission = folder, id_, Mission(folder, history=False)
        self.book = AlertBook(self.mission, min_evidence, min_score)

    def see(self, time_s, evidence, north_m=0, error_m=8, track=1, alive=(), **more):
        seen = Sighting(BOX, evidence, 46 + north_m * DEGREES_A_METRE, 9, error_m, track=track, **more)
        record = FrameRecord(
            source="a",
            id=self.id,
            run=self.id,
            status="searched",
            frame=time_s,
            time_s=time_s,
            detections=[seen],
            evidence={track: evidence},
        )
        self.mission.add(record)
        self.book.note(record)
        self.news = self.book.news({track, *alive}, time_s)
        with Writer(self.folder) as writer:
            for line in (*self.news, record):
                writer.append(line, durable=False)
        return [(news.number, news.revision) for news in self.news]


def test_one_alert_for_a_person_updated_only_when_it_improves(tmp_path):
    see = Flight(tmp_path).see
    assert see(0, 0.2) == []
    assert see(1, 0.4) == [(1, 1)]
    assert see(3, 0.4, north_m=2) == []
    assert see(5, 0.8) == [(1, 2)]
    assert see(7, 0.8, error_m=4) == [(1, 3)]
    assert see(9, 0.8, north_m=10, error_m=4) == [(1, 4)]


def test_a_find_too_weak_for_an_alert_is_counted_once_and_told_in_the_heartbeat(tmp_path):
    flight = Flight(tmp_path, 0.7, min_score=0.4)
    assert flight.see(0, 0.5) == flight.see(1, 0.5, 100, track=2, alive=[1]) == []
    assert flight.see(2, 0.2, 200, track=3, alive=[2]) == [] and flight.book.weaker_finds == 2
    assert flight.see(3, 0.8, 100, track=2) == [(2, 1)] and flight.book.weaker_finds == 1
    assert health_text(Health(None, fps=15, alerts=1, weaker_finds=1)).endswith("weaker 1, 15 fps")


@pytest.mark.parametrize(
    ("warning", "notes"),
    [("no positions", "no positions, weaker 123"), ("no positions 2", "no positions 2, weaker")],
)
def test_a_statustext_heartbeat_gives_all_of_the_weaker_finds_number_or_none(warning, notes):
    sent, health = [], Health(None, (warning,), fps=15, weaker_finds=123)
    StatusText(SimpleNamespace(send=sent.append)).send_heartbeat(health)
    assert sent[0].text.rstrip(", ") == f"SAR searching, alerts 0: {notes}"


def test_an_alert_silences_nobody_in_its_radius_and_its_number_is_the_same_on_the_page(tmp_path):
    flight = Flight(tmp_path)
    assert flight.see(0, 0.9) == [(1, 1)]
    assert flight.see(1, 0.9, north_m=1, track=2, alive=[1]) == [(2, 1)]
    assert flight.see(99, 0.2, north_m=-3, track=3) == []  # so far, the same find as one of those
    assert len(Mission(tmp_path).finds()) == 2
    assert flight.see(100, 0.9, north_m=-3, track=3) == [(3, 1)]
    assert Flight(tmp_path, id_="restarted").see(0, 0.9) == [(4, 1)]
    finds = {find.number: (find.shown[0].id, find.shown[1].track) for find in Mission(tmp_path).finds()}
    assert finds == {1: ("live", 1), 2: ("live", 2), 3: ("live", 3), 4: ("restarted", 1)}


def test_a_search_that_forgets_old_frames_still_never_shares_an_alert_s_number(tmp_path):
    flight = Flight(tmp_path)
    assert flight.see(0, 0.9) == [(1, 1)] and flight.see(1, 0.2, track=2) == []
    flight.mission.forget(1)
    assert flight.see(2, 0.9, track=2) == [(2, 1)]
    flight.mission.forget(0)
    assert not (flight.mission.records or flight.mission.finds() or flight.mission.catalogue.observations)


def test_numbers_go_on_after_a_restart_and_only_recent_alerts_are_sent_again(tmp_path):
    with Writer(tmp_path) as writer:
        writer.append(alert(7)), writer.append(alert(8, unix_s=time.time() - 86_400))
    flight = Flight(tmp_path)
    assert [each.number for each in flight.book.recent()] == [7]
    assert flight.see(0, 0.9) == [(9, 1)]


def test_cot_events_are_sent_again_after_a_tcp_link_drops():
    def events_from(connection):
        text = b""
        while text.count(b"</event>") < 3:
            text += connection.recv(4096)
        return {
            e.get("uid"): e
            for e in (ElementTree.fromstring(b"<?xml" + part) for part in text.split(b"<?xml")[1:4])
        }

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        channel = cot_channel(f"stcp://127.0.0.1:{server.getsockname()[1]}")
        with channel, Outbox(CursorOnTarget(channel, "SAR"), searching) as outbox:
            outbox.post(alert(1))
            outbox.post(alert(2, lat=None, lon=None, error_m=None, aircraft_lat=46, aircraft_lon=9))
            for _ in range(2):
                with server.accept()[0] as connection:
                    events = events_from(connection)
                assert sorted(events) == ["sar-detect-SAR-a-1", "sar-detect-SAR-a-2", "sar-detect-SAR-status"]
    placed, unplaced = events["sar-detect-SAR-a-1"], events["sar-detect-SAR-a-2"]
    assert (placed.get("type"), placed.get("stale") > placed.get("time")) == ("a-u-G", True)
    assert [float(placed.find("point").get(key)) for key in ("lat", "lon", "ce")] == [
        -46.12345,
        -179.12345,
        57.5,
    ]
    assert placed.find("detail/remarks").text.endswith(f"+-124m {IF_LEVEL}")
    assert float(unplaced.find("point").get("ce")) == 9999999
    assert "NO POSITION" in unplaced.find("detail/contact").get("callsign")


def test_statustext_fits_one_message_and_is_sent_again_when_the_ground_station_returns(
    udp_listener, monkeypatch
):
    monkeypatch.setattr(StatusText, "turn_s", 0.05)
    station = mavlink.MAVLink(None, 255, 190)

    def next_alert():
        while True:
            data, sender = udp_listener.recvfrom(300)
            (message,) = station.parse_buffer(data)
            assert message.get_type() in ("HEARTBEAT", "STATUSTEXT")
            if "#" in getattr(message, "text", ""):
                return message.text, message.severity, sender

    link = MavlinkLink(f"udp:127.0.0.1:{udp_listener.getsockname()[1]}", requests_rates=False)
    with link, Outbox(StatusText(link), searching) as outbox:
        outbox.post(alert(123456))
        first = next_alert()
        udp_listener.sendto(
            station.heartbeat_encode(mavlink.MAV_TYPE_GCS, 8, 0, 0, 4).pack(station), first[2]
        )
        assert next_alert() == first
    assert first[:2] == ("#123456 99% -46.12345,-179.12345 +-124m if level", mavlink.MAV_SEVERITY_ERROR)


@pytest.mark.parametrize(
    ("on_terrain", "text"),
    [
        (False, "SAR person #1 87% 46.00000,9.00000 +-6m if level"),
        (True, "SAR person #1 87% 46.00000,9.00000 +-6m"),
    ],
)
def test_an_alert_says_when_its_radius_rests_on_level_ground(tmp_path, on_terrain, text):
    flight, sent = Flight(tmp_path), []
    flight.see(0, 0.87, error_m=5.5, on_terrain=on_terrain)
    StatusText(SimpleNamespace(send=sent.append, reconnections=0)).send_alert(*flight.news, is_repeat=False)
    assert [message.text for message in sent] == [text]


@pytest.mark.parametrize(
    ("name", "other", "is_same"),
    [
        ("/dev/ttyTHS1,57600", "serial:/dev/ttyTHS1", True),
        ("/dev/ttyTHS1,57600", "/dev/ttyTHS2,57600", False),
        ("udpin:0.0.0.0:14551", "udp://:14551", True),
        ("udpin:127.0.0.1:14551", "udpout:127.0.0.1:14551", False),
    ],
)
def test_a_link_is_known_however_it_is_spelt(name, other, is_same):
    assert Channel(name, "udpin").has_name(other) == is_same


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_serial_link_carries_both_ways():
    ours, theirs = os.openpty()
    heard = []
    with Channel(f"{os.ttyname(theirs)},57600", "udpin", heard.append) as channel:
        wait_for(lambda: channel.openings)
        channel.send(b"down")
        os.write(ours, b"up")
        wait_for(lambda: b"".join(heard) == b"up")
        assert os.read(ours, 10) == b"down"


class Radio(Destination):
    name, turn_s, heartbeat_s, is_lossy = "radio", 0.01, 100, True

    def __init__(self):
        self.sent, self.is_clear = [], threading.Event()

    def send_alert(self, alert, is_repeat):
        self.sent.append((alert.number, alert.revision, is_repeat))

    def send_heartbeat(self, health):
        self.is_clear.wait()


def test_a_blocked_link_gets_the_latest_of_each_alert_and_then_repeats(monkeypatch):
    monkeypatch.setattr("sar_detect.onboard.outbox._FIRST_REPEAT_S", 0.1)
    radio = Radio()
    with Outbox(radio, searching) as outbox:
        for revision in range(1, 1001):
            outbox.post(alert(1 + revision % 2, revision=revision))
        radio.is_clear.set()
        wait_for(lambda: (2, 999, True) in radio.sent)
    assert [sent for sent in radio.sent if not sent[2]] == [(1, 1000, False), (2, 999, False)]


@pytest.mark.parametrize("name", ["14550", "udp:host", "tcp::5760", "udpout:host:99999", "http://host:80"])
def test_a_wrong_link_is_refused(name):
    with pytest.raises(UsageError, match="is no link"):
        Channel(name, "udpout")


def test_an_alert_that_kills_its_outbox_holds_up_no_other(monkeypatch):
    monkeypatch.setattr("sar_detect.sources.background._RESTART_S", 0.01)
    radio = Radio()
    radio.is_clear.set()
    radio.send_alert = lambda alert, _: radio.sent.append(2 // (alert.number - 1))
    outbox = Outbox(radio, searching)
    outbox.post(alert(1))
    outbox.post(alert(2))
    with outbox:
        assert wait_for(lambda: radio.sent) == [2]
        assert (outbox.mishap, outbox.breakdown) == ("radio outbox failed", None)
