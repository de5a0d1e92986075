import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sar_detect.sources.motion import ground_motion, move_points
from sar_detect.sources.video import Video, VideoError, read_frame, sample_frames
from sar_detect.synthetic.panning import write_video
from tests.video import HEIGHT, WIDTH, damage, ground_with, write_flight

GROUND = ground_with(size_wh=(1200, 1200))


def read(path):
    with Video(path) as video:
        return list(video.read()), video.gaps


def remux(source, target, keep=lambda number: True, **options):
    with av.open(str(source)) as old, av.open(str(target), "w", options=options) as new:
        video = old.streams.video[0]
        copy = (
            new.add_stream_from_template(video)
            if hasattr(new, "add_stream_from_template")
            else new.add_stream(template=video)
        )
        for number, packet in enumerate(old.demux(video)):
            if packet.size and keep(number):
                packet.stream = copy
                new.mux(packet)
    return target


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    return write_flight(tmp_path_factory.mktemp("flight") / "flight.mp4", length=240 + 119 * 4, px_a_frame=4)


@pytest.mark.parametrize("name", ["a.mp4", "Löytö 1.MOV", "a.ts", "a.mkv"])
def test_whole_files_have_every_frame_and_no_gap(flight, tmp_path, name):
    frames, gaps = read(remux(flight, tmp_path / name))
    assert [frame.number for frame in frames] == list(range(120))
    assert frames[90].time_s == pytest.approx(3, abs=0.002)
    assert not gaps


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264"])
def test_a_frame_is_found_again_by_its_time(flight, tmp_path, name):
    path = remux(flight, tmp_path / name)
    for frame in read(path)[0][::59]:
        assert np.array_equal(read_frame(path, round(frame.time_s, 3)), frame.rgb)
    with pytest.raises(VideoError, match="no frame at 9 s"):
        read_frame(path, 9)


@pytest.mark.parametrize("size_wh", [(320, 240), (1280, 720)])
def test_colours_come_back_as_rgb(tmp_path, size_wh):
    write_video(tmp_path / "a.mp4", [np.full((*size_wh[::-1], 3), (224, 32, 16), np.uint8)])
    assert read(tmp_path / "a.mp4")[0][0].rgb[5, 5] == pytest.approx([224, 32, 16], abs=4)


@pytest.mark.skipif(not hasattr(av.stream, "Disposition"), reason="this PyAV cannot write a cover")
def test_a_cover_picture_is_not_taken_for_the_video(flight, tmp_path):
    with av.open(str(flight)) as old, av.open(str(tmp_path / "a.mp4"), "w") as new:
        copy = new.add_stream_from_template(old.streams.video[0])
        cover = new.add_stream("mjpeg", width=640, height=480, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        new.mux(cover.encode(av.VideoFrame(640, 480, "yuvj420p")) + cover.encode(None))
        for packet in list(old.demux(video=0))[:-1]:
            packet.stream = copy
            new.mux(packet)
    frames, gaps = read(tmp_path / "a.mp4")
    assert (len(frames), frames[0].size_wh, gaps) == (120, (WIDTH, HEIGHT), [])


def test_a_turned_video_stands_upright(flight, tmp_path):
    data = flight.read_bytes()
    matrix = data.index(b"tkhd") + 44
    clockwise = np.array([0, 2**16, 0, -(2**16), 0, 0, 0, 0, 2**30], ">i4").tobytes()
    (tmp_path / "a.mp4").write_bytes(data[:matrix] + clockwise + data[matrix + 36 :])
    turned, plain = read(tmp_path / "a.mp4")[0][0], read(flight)[0][0]
    assert turned.size_wh == (HEIGHT, WIDTH)
    assert np.array_equal(turned.rgb, np.rot90(plain.rgb, -1))


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
@pytest.mark.parametrize("share", [0.1, 0.4, 0.6, 0.93])
def test_every_frame_that_damage_changes_lies_in_a_gap(flight, tmp_path, name, share):
    path = remux(flight, tmp_path / name)
    damage(path, share)
    frames, gaps = read(path)
    decoded = {frame.number: frame.rgb for frame in frames}
    spoilt = [good for good in read(flight)[0] if not np.array_equal(decoded.get(good.number), good.rgb)]
    assert spoilt
    assert all(any(gap.start_s <= frame.time_s <= gap.end_s for gap in gaps) for frame in spoilt)
    assert sum(gap.end_s - gap.start_s for gap in gaps) < 2.5


def test_missing_seconds_are_a_gap(flight, tmp_path):
    _, gaps = read(remux(flight, tmp_path / "a.ts", keep=lambda number: not 30 <= number < 90))
    assert [(round(gap.start_s, 2), round(gap.end_s, 2)) for gap in gaps] == [(1, 3)]


def test_a_cut_off_file_has_a_gap_to_its_stated_end(flight, tmp_path):
    path = remux(flight, tmp_path / "a.mp4", movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames, (gap,) = read(path)
    assert (gap.reason, gap.end_s) == ("the file ends early", 4)
    assert gap.start_s <= frames[-1].time_s


@pytest.mark.parametrize("kept", [0, 100, 5000])
def test_a_recording_that_was_never_closed_is_refused(flight, tmp_path, kept):
    (tmp_path / "a.mp4").write_bytes(flight.read_bytes()[:kept])
    with pytest.raises(VideoError, match=r"a\.mp4: it "):
        read(tmp_path / "a.mp4")


@given(st.integers(-90, 90), st.integers(-70, 70), st.floats(-3, 3), st.floats(0.97, 1.03))
@settings(max_examples=20)
def test_motion_is_measured_to_a_pixel_or_two(x, y, turn_deg, zoom):
    grey = GROUND[..., 0]
    truth = np.vstack(
        [cv2.getRotationMatrix2D((240, 135), turn_deg, zoom) + np.array([[0, 0, x], [0, 0, y]]), [0, 0, 1]]
    )
    corner = np.array([[1, 0, -300], [0, 1, -300], [0, 0, 1.0]])
    before, after = (cv2.warpPerspective(grey, matrix @ corner, (480, 270)) for matrix in (np.eye(3), truth))
    points = np.array([[700, 400], [1200, 700.0]])
    measured = move_points(ground_motion(before, after, (1920, 1080)), points)
    assert measured == pytest.approx(4 * move_points(truth, points / 4), abs=2)


def test_unrelated_pictures_have_no_motion():
    assert ground_motion(GROUND[:270, :480, 0].copy(), GROUND[-270:, -480:, 0].copy(), (480, 270)) is None


@pytest.mark.parametrize(
    ("path_xy", "most_frames"),
    [
        ([(0, 4 * n) for n in range(90)], 8),
        ([(5 * n, 4 * n) for n in range(90)], 50),
        ([(0, 3 * n) if not 40 <= n < 44 else (70, 3 * n) for n in range(90)], 12),  # a gust
        ([(0, 0)] * 30 + [(800, 800)] + [(0, 0)] * 30, 8),  # a single glance elsewhere
        ([(0, 100 * n) for n in range(9)], 9),
        ([(0, 0)] * 90, 4),
    ],
)
def test_sampling_skips_no_ground(tmp_path, path_xy, most_frames):
    write_video(tmp_path / "a.mp4", (GROUND[y : y + HEIGHT, x : x + WIDTH] for x, y in path_xy))
    with Video(tmp_path / "a.mp4") as video:
        chosen = [path_xy[frame.number] for frame, _ in sample_frames(video.read())]
    unsearched, rim = np.zeros(GROUND.shape[:2], bool), 9
    for x, y in path_xy:
        unsearched[y + rim : y + HEIGHT - rim, x + rim : x + WIDTH - rim] = True
    for x, y in chosen:
        unsearched[y : y + HEIGHT, x : x + WIDTH] = False
    assert not unsearched.any()
    assert len(chosen) <= most_frames
