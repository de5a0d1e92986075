import math
import os
import shutil
import socket
import subprocess
import sys

import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from benchmarks.stream_rig import free_port
from sar_detect.errors import UsageError
from sar_detect.geo.camera import Lens
from sar_detect.onboard.link_checks import check_mavlink
from sar_detect.sources.channel import Channel
from sar_detect.sources.mavlink import MavlinkLink, read_tlog
from sar_detect.sources.mavlink_reports import Wanted
from tests.onboard.ground import ArduPilot, fov_status
from tests.sources.test_mavlink import HD, START_S, attitude, gimbal, packed, position
from tests.video import wait_for

ARDUPILOT, NONE = mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA, mavlink.MAV_AUTOPILOT_INVALID


def sender(system, component=1):
    return mavlink.MAVLink(None, system, component)


def heartbeat(kind=mavlink.MAV_TYPE_QUADROTOR, autopilot=ARDUPILOT):
    return mavlink.MAVLink_heartbeat_message(kind, autopilot, 0, 0, 4, 3)


def information(focal_mm, sensor_mm, lens=0):
    return mavlink.MAVLink_camera_information_message(
        0, [0] * 32, [0] * 32, 0, focal_mm, sensor_mm, 1, 0, 0, lens, 0, 0, b""
    )


@pytest.fixture(params=["live", "log"])
def tags_after(request, tmp_path, monkeypatch):
    """The tags at the time of the last entry, and any doubt that a live link has."""

    def read(entries, wanted=Wanted()):  # noqa: B008  (it is immutable)
        end_s = START_S + entries[-1][0]
        if request.param == "log":
            (tmp_path / "a.tlog").write_bytes(b"".join(packed(*entry) for entry in entries))
            return read_tlog(tmp_path / "a.tlog", wanted)[0].tags_at(end_s, HD)
        link = MavlinkLink("udpin:127.0.0.1:1", True, wanted)  # it is never opened
        with monkeypatch.context() as patch:
            for entry in entries:
                patch.setattr("time.monotonic", lambda time_s=entry[0]: START_S + time_s)
                link._receive(packed(*entry)[8:])
        return link.telemetry.tags_at(end_s, HD)

    return read


@pytest.mark.parametrize("is_heartbeat_first", [True, False])
@pytest.mark.parametrize(
    ("other", "kind", "autopilot"),
    [
        ((2, 1), mavlink.MAV_TYPE_ANTENNA_TRACKER, ARDUPILOT),
        ((4, 154), mavlink.MAV_TYPE_GIMBAL, mavlink.MAV_AUTOPILOT_GENERIC),
        ((1, 191), mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_GENERIC),
        ((7, 191), mavlink.MAV_TYPE_ONBOARD_CONTROLLER, NONE),
        ((3, 1), mavlink.MAV_TYPE_SURFACE_BOAT, ARDUPILOT),
        ((255, 190), mavlink.MAV_TYPE_GCS, NONE),
    ],
)
def test_nothing_else_that_has_a_position_passes_for_the_aircraft(
    tags_after, other, kind, autopilot, is_heartbeat_first
):
    theirs = [(0, heartbeat(kind, autopilot), sender(*other)), (0, position(47), sender(*other))]
    ours = [(0.1, heartbeat(), sender(7)), (0.1, position(46), sender(7)), (0.1, attitude(90), sender(7))]
    later = [(0.2, position(47), sender(*other)), (0.2, attitude(10), sender(*other))]
    pose = tags_after([*theirs[:: 1 if is_heartbeat_first else -1], *ours, *later]).pose
    assert (pose.lat, pose.yaw_deg) == (46, 90)


def test_positions_choose_the_aircraft_and_not_the_first_heartbeat(tags_after):
    others = [(0, heartbeat(), sender(3)), (0, position(0, 0), sender(3)), (0, attitude(), sender(3))]
    assert tags_after([*others, (0.1, position(46), sender(7))]).pose.lat == 46


def test_a_tracker_alone_gives_no_position_but_a_companion_that_bridges_does(tags_after):
    def alone(kind):
        return tags_after([(0, heartbeat(kind), sender(2)), (0, position(47), sender(2))]).pose.lat

    assert alone(mavlink.MAV_TYPE_ANTENNA_TRACKER) is None
    assert alone(mavlink.MAV_TYPE_ONBOARD_CONTROLLER) == 47


def test_the_wanted_aircraft_of_two_is_followed(tags_after):
    entries = [(0, m, sender(system)) for system in (1, 2) for m in (heartbeat(), position(45 + system))]
    assert (tags_after(entries).pose.lat, tags_after(entries, Wanted(system=2)).pose.lat) == (46, 47)


def test_a_log_without_the_wanted_aircraft_is_refused(tmp_path):
    (tmp_path / "a.tlog").write_bytes(packed(0, position()))
    with pytest.raises(UsageError, match="of system 9"):
        read_tlog(tmp_path / "a.tlog", Wanted(system=9))


def bursts(*each_fovs_deg):
    return [(at, fov_status(fov, 1000 * at)) for at, fovs in enumerate(each_fovs_deg) for fov in fovs]


@pytest.mark.parametrize(
    ("reports", "camera", "fov_deg"),
    [
        (bursts([60, 20], [60, 20]), None, 60),
        (bursts([60, 20], [60, 20]), 2, 20),
        (bursts([60, 20], [30, 20]), None, 30),  # a zoom
        (bursts([60, 20], [20]), None, 60),  # a lost packet
        (bursts([60, 60], [30]), None, 30),  # a packet that came twice
        (bursts([math.nan, 20]), None, None),
        ([(0, fov_status(20), sender(1, 101)), (1, fov_status(60), sender(1, 100))], None, 60),
        ([(0, fov_status(60), sender(1, 100)), (1, fov_status(20), sender(1, 101))], None, 60),
        ([(0, fov_status(60), sender(1, 100)), (1, fov_status(20), sender(1, 101))], 101, 20),
        ([(0, fov_status(30), sender(1, 100)), (1, fov_status(60))], None, 30),
        ([(0, fov_status(30), sender(1, 100)), (1, information(5, 10), sender(1, 100))], None, 30),
        ([(0, information(5, 10)), (0, information(50, 10, lens=1))], None, 90),
        ([(0, information(math.nan, math.nan)), (1, information(0, 10)), (2, information(5, 0))], None, None),
        ([(0, fov_status(60)), (1, fov_status(20), sender(2, 100))], None, 60),
    ],
)
def test_no_camera_overwrites_another_s_field_of_view(tags_after, reports, camera, fov_deg):
    lens = tags_after([(0, position()), *reports], Wanted(camera=camera)).lens
    assert lens == (fov_deg and Lens.from_fov(fov_deg))


@pytest.mark.parametrize(("camera", "pitch_deg"), [(None, -60), (2, -30)])
def test_the_gimbal_is_the_camera_s_whichever_is_heard_first(tags_after, camera, pitch_deg):
    first, second = gimbal(64, pitch=-60), gimbal(64, pitch=-30)
    first.gimbal_device_id, second.gimbal_device_id = 1, 2
    entries = [(0, position()), (0, second), (3, first), (3, second)]
    assert tags_after(entries, Wanted(camera=camera)).pose.pitch_deg == pitch_deg


def test_the_field_of_view_is_asked_for_until_it_comes_and_a_second_camera_is_told(monkeypatch):
    monkeypatch.setattr("sar_detect.sources.mavlink._REQUEST_AGAIN_S", 0.5)
    port = free_port(socket.SOCK_DGRAM)
    with MavlinkLink(f"udpin:127.0.0.1:{port}", True) as link, ArduPilot(port, 7, (60, 20), lost_requests=1):
        assert wait_for(lambda: link.mishap) == "2 cameras, using 1"
        assert link.telemetry.fov_deg.latest(math.inf) == 60
        assert [check.status for check in check_mavlink([link])] == ["problem"]


@pytest.mark.parametrize(("rate_hz", "statuses"), [(1, ["warning"]), (5, [])])
def test_a_port_that_is_too_busy_to_send_positions_is_told_before_the_flight(monkeypatch, rate_hz, statuses):
    link = MavlinkLink("udpin:127.0.0.1:1", True)
    for number in range(5 * rate_hz):
        monkeypatch.setattr("time.monotonic", lambda time_s=number / rate_hz: time_s)
        link._receive(position().pack(sender(7)))
    assert [check.status for check in check_mavlink([link])] == statuses


def test_every_likely_autopilot_and_its_cameras_are_asked_but_not_for_ever():
    link, sent = MavlinkLink("udpin:127.0.0.1:1", True), []
    link.send = sent.append
    tracker, camera = heartbeat(mavlink.MAV_TYPE_ANTENNA_TRACKER), heartbeat(mavlink.MAV_TYPE_CAMERA, NONE)
    for message, *who in [(tracker, 2), (heartbeat(), 3), (heartbeat(), 7), (camera, 7, 100)]:
        link._receive(message.pack(sender(*who)))
    for now_s in range(100):
        link._request_reports(now_s)
    assert {(each.target_system, each.target_component) for each in sent} == {(3, 1), (7, 1), (7, 100)}
    assert [(each.command, each.param1) for each in sent if each.target_component == 100] == [
        (mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, mavlink.MAVLINK_MSG_ID_CAMERA_FOV_STATUS),
        (mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_CAMERA_INFORMATION),
    ] * 4


def test_alerts_on_a_link_of_their_own_come_from_the_aircraft_s_system(udp_listener):
    autopilot = MavlinkLink("udpin:127.0.0.1:1", True)
    autopilot._receive(position().pack(sender(7)))
    with MavlinkLink(f"udpout:127.0.0.1:{udp_listener.getsockname()[1]}", False, beside=autopilot):
        (message,) = sender(255).parse_buffer(udp_listener.recv(300))
    assert message.get_srcSystem() == 7


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and a pseudo-terminal")
def test_a_serial_port_is_known_by_a_link_to_it_and_is_not_shared_in_silence(tmp_path):
    port, alias = os.ttyname(os.openpty()[1]), tmp_path / "autopilot"
    alias.symlink_to(port)
    link = MavlinkLink(port, True)
    assert link.channel.has_name(f"/dev/..{alias}")
    with link.channel:
        wait_for(lambda: link.channel.openings)
        with Channel(port, "udpin") as second:
            wait_for(lambda: "lock" in second.failure)
    assert not list(check_mavlink([link]))
    command = ["/sbin/getty", "-c", "read line", "115200", port[len("/dev/") :]]
    with subprocess.Popen(command, executable=shutil.which("sh"), stdin=subprocess.PIPE):
        (check,) = wait_for(lambda: list(check_mavlink([link])))
    assert "nvgetty" in check.cure
