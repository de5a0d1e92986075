import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from queue import SimpleQueue

import av
import pytest

from benchmarks.stream_rig import Aircraft, RtspServer, free_port
from sar_detect.errors import UsageError
from sar_detect.sources import gstreamer
from sar_detect.sources.capture import Source, redact
from sar_detect.sources.frames import Decoder
from sar_detect.sources.live import Camera
from tests.sources.streams import next_frame, write_coded
from tests.video import damage, wait_for, write_flight

needs_gstreamer = pytest.mark.skipif(not shutil.which("gst-launch-1.0"), reason="needs GStreamer")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_flight(tmp_path_factory.mktemp("clip") / "clip.mp4", length=240 + 29 * 8)


@pytest.fixture
def launched(monkeypatch):
    processes, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess,
        "Popen",
        lambda *args, **options: processes.append(popen(*args, **options)) or processes[-1],
    )
    return processes


@pytest.mark.parametrize(("scheme", "form"), [("udp", "mpegts"), ("rtp", "rtp")])
def test_udp_outlasts_a_silence_and_follows_a_change_of_size(clip, tmp_path, scheme, form):
    url = f"{scheme}://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    larger = write_flight(tmp_path / "larger.mp4", length=500, size_wh=(400, 300))
    with Camera(url) as camera:
        with Aircraft(clip, url, form):
            next_frame(camera)
        assert "no signal" in wait_for(camera.open_gap).reason
        camera.take_gaps()
        with Aircraft(larger, url, form):
            assert next_frame(camera, (400, 300)).frame.rgb.shape == (300, 400, 3)
        assert camera.take_gaps()


def test_a_decoder_that_is_too_slow_skips_ahead(clip, monkeypatch):
    decode = Decoder.decode
    monkeypatch.setattr(Decoder, "decode", lambda *packet: time.sleep(0.15) or decode(*packet))
    url = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    with Camera(url) as camera, Aircraft(clip, url, "mpegts"):
        numbers = [next_frame(camera).frame.number for _ in range(8)]
    assert numbers[-1] > 25  # decoding them all, it would be at about the sixteenth


def test_the_old_frames_with_which_a_stall_ends_are_not_searched(clip, monkeypatch):
    camera, packets, offered = Camera("udp://127.0.0.1:9"), SimpleQueue(), []
    with av.open(str(clip)) as container:
        first, *burst = list(container.demux(video=0))[:10]

        def offer(frame, _):
            offered.append(frame.picture.pts)
            if len(offered) == 1:
                monkeypatch.setattr(Camera, "now_s", 2)
            for item in [(packet, 2) for packet in burst] if len(offered) == 1 else [None]:
                packets.put(item)

        monkeypatch.setattr(Camera, "now_s", 0)
        camera.started_monotonic_s, camera._offer = 0, offer
        packets.put((first, 0))
        camera._decode(container.streams.video[0], packets, [0])
    assert offered == [first.pts, burst[-1].pts]


def test_damage_in_a_file_is_a_gap_before_the_file_ends(tmp_path):
    path = write_flight(tmp_path / "long.mp4", length=240 + 600, px_a_frame=2)
    damage(path, 0.03)
    with Camera(str(path)) as camera:
        assert wait_for(camera.take_gaps)[0].reason == "the video is damaged"
        assert not camera.has_ended


def test_noise_is_a_gap_and_not_a_scene(monkeypatch):
    monkeypatch.setattr("sar_detect.sources.live._START_S", 0.3)
    port = free_port(socket.SOCK_DGRAM)
    with Camera(f"udp://127.0.0.1:{port}") as camera, socket.socket(type=socket.SOCK_DGRAM) as sender:
        wait_for(lambda: sender.sendto(os.urandom(1316), ("127.0.0.1", port)) and camera.open_gap())
        assert camera.take(0) is None


@needs_gstreamer
def test_a_pipeline_written_for_opencv_gives_rgb_and_is_restarted_when_it_ends():
    source = "videotestsrc pattern=ball foreground-color=0xffe02010 num-buffers=5"
    source += " ! video/x-raw, width=322, height=240"
    with Camera(f"{source} ! videoconvert ! video/x-raw,format=BGR ! appsink drop=1") as camera:
        rgb = next_frame(camera).frame.rgb.reshape(-1, 3)
        assert rgb[rgb.sum(1).argmax()] == pytest.approx([224, 32, 16], abs=25)
        assert wait_for(camera.take_gaps)


@needs_gstreamer
def test_a_pipeline_that_changes_size_gives_no_scrambled_frame():
    part = "videotestsrc pattern=ball num-buffers=5 ! video/x-raw,format=I420,width={},height=240 ! joint. "
    with Camera(f"{part.format(320)}{part.format(640)}concat name=joint") as camera:
        frames = [next_frame(camera).frame for _ in range(8)]
    assert max(frame.rgb.mean() for frame in frames) < 10  # a small ball on black


@needs_gstreamer
def test_a_failing_pipeline_says_why_without_its_password():
    with Camera("filesrc location=/nowhere/password=hunter2 ! decodebin") as camera:
        reason = wait_for(camera.open_gap).reason
    assert "the pipeline failed" in reason
    assert "hunter2" not in reason + camera.name


@needs_gstreamer
def test_a_jetson_pipeline_that_cannot_run_gives_way_to_the_cpu(clip, monkeypatch, caplog):
    monkeypatch.setattr(gstreamer, "has_jetson_decoder", lambda: True)
    monkeypatch.setattr(gstreamer, "_DOWNLOAD", "nosuchelement")
    url = f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    with Camera(url) as camera, Aircraft(clip, url, "mpegts"):
        next_frame(camera)
    assert "decoding on the CPU" in caplog.text


@needs_gstreamer
@pytest.mark.parametrize(
    ("scheme", "form", "codec"), [("udp", "mpegts", "h264"), ("rtp", "rtp", "h265"), ("rtsp", "rtsp", "h264")]
)
def test_the_jetson_pipelines_run_with_software_in_nvidias_place(
    tmp_path, monkeypatch, launched, scheme, form, codec
):
    monkeypatch.setattr(gstreamer, "has_jetson_decoder", lambda: True)
    for name, software in (
        ("_DOWNLOAD", "videoconvert"),
        ("_DECODER", f"avdec_{codec}"),
        ("_AT_ONCE", "qos=0"),
    ):
        monkeypatch.setattr(gstreamer, name, software)
    url = f"{scheme}://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    with ExitStack() as stack:
        if scheme == "rtsp":
            if not shutil.which("mediamtx"):
                pytest.skip("needs the RTSP server mediamtx")
            url = stack.enter_context(RtspServer(tmp_path)).url
        stack.enter_context(Aircraft(write_coded(tmp_path / "clip.mp4", codec), url, form))
        next_frame(stack.enter_context(Camera(url)))
        assert "qos=0" in launched[-1].args and launched[-1].poll() is None


@pytest.mark.parametrize(("b_frames", "is_told"), [(0, True), (2, False)])
def test_a_jetsons_decoder_holds_pictures_back_only_to_reorder_them(tmp_path, monkeypatch, b_frames, is_told):
    pipelines = []
    monkeypatch.setattr(gstreamer, "has_jetson_decoder", lambda: True)
    monkeypatch.setattr(gstreamer, "open_pipeline", lambda pipeline, _: pipelines.append(pipeline))
    url = f"rtp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}"
    with Camera(url), Aircraft(write_coded(tmp_path / "clip.mp4", "h264", b_frames), url, "rtp"):
        assert ("nvv4l2decoder disable-dpb=true" in wait_for(lambda: pipelines)[0]) == is_told


@needs_gstreamer
def test_a_pipeline_that_is_stuck_handing_over_a_frame_is_not_killed(launched):
    with Source("videotestsrc pattern=black ! video/x-raw,width=1280,height=720").open() as feed:
        next(feed.packets)
        time.sleep(0.2)
    assert launched[-1].returncode >= 0


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the program ffmpeg")
def test_an_app_can_push_rtmp_again_and_again(clip):
    url = f"rtmp://127.0.0.1:{free_port()}/live/drone"
    inputs = ["-f", "lavfi", "-i", "anullsrc", "-i", clip, "-map", "0", "-map", "1"]
    push = ["ffmpeg", "-v", "quiet", *inputs, "-c:v", "copy", "-c:a", "aac", "-t", "1", "-f", "flv", url]
    with Camera(f"{url}?listen=1") as camera:
        for _ in range(2):
            wait_for(lambda: subprocess.run(push, timeout=20).returncode == 0)
            next_frame(camera)
            wait_for(camera.open_gap)
            camera.take(0)


@pytest.mark.parametrize(
    ("source", "redacted"),
    [
        ("rtsp://admin:p@ss/w#rd!@10.0.0.2:554/live", "rtsp://***@10.0.0.2:554/live"),
        ("rtsp://admin:1@10.0.0.1/1", "rtsp://***@10.0.0.1/1"),
        ("rtsp://cam/user=admin_password=abc_channel=1", "rtsp://cam/user=admin_password=***"),
        (
            "srt://cam:9000?mode=caller&passphrase=abc&latency=9",
            "srt://cam:9000?mode=caller&passphrase=***&latency=9",
        ),
        (
            "rtspsrc location=rtsp://cam user-pw='a b' ! decodebin",
            "rtspsrc location=rtsp://cam user-pw=*** ! decodebin",
        ),
        ("udp://@:5600", "udp://@:5600"),
    ],
)
def test_passwords_are_redacted(source, redacted):
    assert redact(source) == redacted


@pytest.mark.parametrize(
    "source",
    [
        "flight.mp4",
        "rstp://me:hunter2@cam/",
        "udp://127.0.0.1",
        "csi://left",
        "rtmp://0.0.0.0:port/live?listen=1",
        "device://",
        "videotestsrc name='a ! fakesink",
    ],
)
def test_what_could_never_open_is_refused_at_once(source):
    with pytest.raises(UsageError) as error:
        Camera(source)
    assert "hunter2" not in str(error.value)
