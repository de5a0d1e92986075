import math
import shutil
import socket
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest

from benchmarks.stream_rig import free_port
from sar_detect.geo.plane import Plane
from sar_detect.mission.locating import Locator
from sar_detect.sources.embedded import telemetry_of
from sar_detect.sources.klv import ITEMS, KEY, KlvReader, checksum, split_sets
from sar_detect.sources.live import Camera
from sar_detect.sources.telemetry import Telemetry
from tests.sources.streams import FPS, add_copy, write_coded
from tests.video import wait_for, write_subtitles

HD = (1920, 1080)
TAGS = {name: tag for tag, (name, *_) in ITEMS.items()}
LOOKING_DOWN = {
    **{"lat": 46.0, "lon": 9.0, "sea-level": 1100, "centre_sea-level": 1000, "fov": 60},
    **{"heading": 0, "pitch": 0, "roll": 0, "sensor_yaw": 0, "sensor_pitch": -90},
}


def with_length(data):
    return (bytes([len(data)]) if len(data) < 128 else b"\x82" + len(data).to_bytes(2, "big")) + data


def klv(values, more=b""):
    items = more
    for name, value in values.items():
        _, size, least, most = ITEMS[TAGS[name]]
        if least == -most:
            whole = -(256**size) // 2 if math.isnan(value) else round(value / most * (256**size // 2 - 1))
        else:
            whole = round((value - least) / (most - least) * (256**size - 1))
        items += bytes([TAGS[name], size]) + whole.to_bytes(size, "big", signed=least == -most)
    unsummed = (KEY + with_length(items + b"\x01\x02\0\0"))[:-2]
    return unsummed + checksum(unsummed)


def tags_after(*reports, time_s=0.0):
    telemetry = Telemetry("sea-level")
    reader = KlvReader(telemetry)
    for second, values in enumerate(reports):
        reader.add(second, klv(values))
    return telemetry.tags_at(time_s, HD)


def centre_of(tags):
    return Locator().locate_pixel(tags.pose, tags.lens, HD, 960, 540)


@pytest.mark.parametrize("seed", range(20))
def test_sets_come_through_noise_damage_unknown_items_and_any_cuts(seed):
    rng, stream, wanted = np.random.default_rng(seed), b"", []
    for _ in range(12):
        values = {
            name: rng.uniform(least, most) for name, _, least, most in ITEMS.values() if rng.random() < 0.7
        }
        # The second byte of the long tag is the latitude's tag.
        data = bytearray(klv(values, b"\x81\x0d" + with_length(rng.bytes(rng.integers(200)))))
        fate = rng.integers(4)
        if fate == 0:
            data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        stream += rng.bytes(rng.integers(20)) + (data[: rng.integers(len(data) - 2)] if fate == 1 else data)
        wanted += [values] * int(fate > 1)
    got, rest = [], b""
    for part in np.split(np.frombuffer(stream, np.uint8), np.sort(rng.integers(len(stream), size=30))):
        sets, rest = split_sets(rest + part.tobytes())
        got += sets
    assert len(got) == len(wanted)
    for values, sent in zip(got, wanted):
        assert values.keys() == sent.keys()
        for name, size, least, most in (ITEMS[TAGS[name]] for name in sent):
            assert values[name] == pytest.approx(sent[name], abs=(most - least) / 256**size)


@pytest.mark.parametrize("seed", range(5))
def test_any_content_under_a_right_checksum_is_survived(seed):
    rng, reader = np.random.default_rng(seed), KlvReader(telemetry := Telemetry("sea-level"))
    for second in range(60):
        items = [
            bytes([tag]) + with_length(rng.bytes(size - (rng.random() < 0.1)))
            for tag, (_, size, *_) in ITEMS.items()
        ]
        reader.add(second, klv({}, b"".join(items) + rng.bytes(rng.integers(9))))
        pose = telemetry.tags_at(second, HD).pose
        assert all(math.isfinite(value) for value in (pose.lat or 0, pose.yaw_deg or 0, pose.tilt_sigma_deg))


def test_a_set_whose_first_bytes_an_old_ffmpeg_has_taken_is_read():
    KlvReader(telemetry := Telemetry("sea-level")).add(0, klv(LOOKING_DOWN)[5:])
    assert telemetry.tags_at(0, HD).pose.fix == (46, 9)


def test_the_sensors_angles_count_from_the_platform():
    """Flying east, banked 20 degrees to the right, and looking 25 degrees below the right wing."""
    position = centre_of(
        tags_after({**LOOKING_DOWN, "heading": 90, "roll": 20, "sensor_yaw": 90, "sensor_pitch": -25})
    )
    assert Plane(46, 9).to_metres(np.array([[position.lon, position.lat]]))[0] == pytest.approx(
        [0, -100], abs=1
    )


def test_the_radius_reaches_the_centre_that_the_sender_gives():
    lon, lat = Plane(46, 9).to_lonlat(np.array([[15, 0]]))[0]
    assert centre_of(tags_after({**LOOKING_DOWN, "centre_lat": 46, "centre_lon": 9})).error_m < 10
    assert centre_of(tags_after({**LOOKING_DOWN, "centre_lat": lat, "centre_lon": lon})).error_m > 15


@pytest.mark.parametrize(
    ("changes", "height_m"),
    [
        ({}, 100),
        ({"centre_sea-level": 0}, None),
        ({"centre_sea-level": 0, "range": 1100}, None),
        ({"centre_sea-level": 0, "range": 160, "sensor_pitch": -30}, 80),
    ],
)
def test_ground_that_is_only_assumed_to_be_at_sea_level_gives_no_height(changes, height_m):
    assert tags_after({**LOOKING_DOWN, **changes}).pose.height_m == pytest.approx(height_m, abs=0.5)


def test_settings_are_held_but_an_old_position_is_not_fresh_and_unknown_is_unknown():
    moving, turning = {"lat": 46.0001, "lon": 9, "heading": 0}, {"heading": 10}
    assert centre_of(tags_after(LOOKING_DOWN, *[moving] * 5, time_s=5)).lat == pytest.approx(
        46.0001, abs=1e-6
    )
    assert tags_after(LOOKING_DOWN, *[turning] * 5, time_s=5).pose.fix is None
    assert (
        tags_after(LOOKING_DOWN, *[{**moving, "sensor_pitch": math.nan}] * 5, time_s=5).pose.pitch_deg is None
    )


def test_a_real_flights_angles_point_at_the_centres_that_it_gives(shared):
    sets, _ = split_sets((shared / "field/video/st0601_cheyenne.klv").read_bytes())
    assert len(sets) == 407
    misses_m = []
    for values in sets[::10]:
        position = centre_of(tags_after(values))
        centre = np.array([[values["centre_lon"], values["centre_lat"]]])
        misses_m.append(np.linalg.norm(Plane(position.lat, position.lon).to_metres(centre)))
        assert misses_m[-1] < position.error_m
    assert np.median(misses_m) < 30  # from 3 km away


def test_the_shared_videos(shared, caplog):
    assert telemetry_of(shared / "field/video/synthetic_st0601.ts").tags_at(
        0.5, HD
    ).pose.lat == pytest.approx(60.177, abs=0.001)
    assert telemetry_of(shared / "cases/embedded/DJI_0002.MP4").tags_at(0, HD).pose.lat == 46.842458
    assert telemetry_of(shared / "field/video/aerial_eg0104_klv.ts") is None
    assert "no MISB ST 0601 position" in caplog.text


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    """Each frame is 0.0001 degrees north of the one before."""
    path = tmp_path_factory.mktemp("klv") / "flight.ts"
    with av.open(str(write_coded(path.with_name("plain.ts"), frames=30))) as source, av.open(
        str(path), "w"
    ) as output:
        if not hasattr(output, "add_data_stream"):
            pytest.skip("this PyAV cannot write KLV")
        video, data = add_copy(output, source.streams.video[0]), output.add_data_stream("klv")
        for number, packet in enumerate(each for each in source.demux() if each.size):
            report = av.Packet(klv({**LOOKING_DOWN, "lat": 46 + number / 10_000}))
            for each, stream in (report, data), (packet, video):
                each.stream, each.time_base = stream, Fraction(1, FPS)
                each.pts = each.dts = 900 + number
                each.duration = 1
                output.mux(each)
    return path


def test_a_recording_is_placed_frame_by_frame_even_where_its_clock_starts_again(flight, tmp_path):
    (tmp_path / "joined.ts").write_bytes(2 * flight.read_bytes())
    telemetry = telemetry_of(tmp_path / "joined.ts")
    for number in (10, 25, 40, 55):
        assert telemetry.tags_at(number / FPS, HD).pose.lat == pytest.approx(
            46 + number % 30 / 10_000, abs=1.1e-4
        )


def test_a_live_frame_gets_its_own_position_though_it_comes_in_a_burst(flight):
    address, data = ("127.0.0.1", free_port(socket.SOCK_DGRAM)), flight.read_bytes()
    with Camera("udp://{}:{}".format(*address)) as camera, socket.socket(type=socket.SOCK_DGRAM) as sender:

        def send():
            for start in range(0, len(data), 1316):
                sender.sendto(data[start : start + 1316], address)
            arrivals = iter(lambda: camera.take(0.3), None)
            return next((each for each in arrivals if each.frame.picture.pts / 3000 > 910), None)

        frame = wait_for(send).frame
        pose = camera.read_telemetry().tags_at(round(frame.time_s, 3), HD).pose
    assert pose.lat == pytest.approx(46 + (frame.picture.pts / 3000 - 900) / 10_000, abs=1.1e-4)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the program ffmpeg")
@pytest.mark.parametrize(("name", "codec"), [("inside.mp4", "mov_text"), ("inside.mkv", "srt")])
def test_subtitles_inside_a_video_read_as_those_beside_it(tmp_path, name, codec):
    video = write_coded(tmp_path / "beside.mp4")
    write_subtitles(video, 5)
    inputs = ["-i", video, "-i", video.with_suffix(".SRT")]
    subprocess.run(
        ["ffmpeg", "-v", "error", *inputs, "-c:v", "copy", "-c:s", codec, tmp_path / name], check=True
    )
    inside, beside = telemetry_of(tmp_path / name), telemetry_of(video)
    assert inside.tags_at(3.5, HD) == beside.tags_at(3.5, HD) and inside.tags_at(3.5, HD).pose.fix


def test_a_file_that_is_no_video_has_no_telemetry(tmp_path):
    (tmp_path / "bad.mp4").write_bytes(b"nothing")
    assert telemetry_of(tmp_path / "bad.mp4") is None
