"""No test here has a real device: they hold what is asked of FFmpeg."""

import errno
from contextlib import nullcontext
from types import SimpleNamespace

import av
import pytest

from sar_detect.errors import UsageError
from sar_detect.sources import devices, feeds
from sar_detect.sources.capture import check_source

NAMES = {"@cam": "Integrated Camera", "@stick": "USB Video", "@other": "USB Video 4K"}


@pytest.fixture
def opened(monkeypatch):
    """The stick gives only 720p at 60 frames a second."""
    listed = [SimpleNamespace(name=k, description=v, media_types=["video"]) for k, v in NAMES.items()]
    listed.append(SimpleNamespace(name="@sound", description="Integrated Microphone", media_types=["audio"]))

    def open_container(name, form, options):
        if (options.get("video_size"), options.get("framerate")) != ("1280x720", "60"):
            raise av.FFmpegError(errno.EIO, "Input/output error")
        return name, form

    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: listed, raising=False)
    monkeypatch.setattr(devices, "open_container", open_container)

    def open_on(platform, source):
        monkeypatch.setattr(devices, "sys", SimpleNamespace(platform=platform))
        return devices.open_device(source)

    return open_on


def test_a_stick_is_opened_by_name_in_the_best_mode_that_it_has(opened):
    assert opened("win32", "device://usb video") == ("video=@stick", "dshow")
    assert opened("darwin", "device://4k") == ("@other", "avfoundation")
    assert opened("linux", "device://integrated?video_size=1280x720&framerate=60") == ("@cam", "v4l2")


def test_no_other_device_stands_in_for_the_one_named(opened):
    with pytest.raises(OSError, match=r'no device is called HDMI.*"USB Video"'):
        opened("win32", "device://HDMI")
    with pytest.raises(OSError, match="several devices"):
        opened("win32", "device://USB")
    with pytest.raises(UsageError, match=r'has "Integrated Camera", "USB Video", "USB Video 4K"$'):
        check_source("device://")


def test_a_device_that_has_no_frame_yet_is_asked_again(monkeypatch):
    answers = iter([None, av.Packet(b"a"), None, None, av.Packet(b"b")])

    class Container(nullcontext):
        streams = SimpleNamespace(data=[])

        def demux(self, *_):
            for answer in answers:
                if answer is None:
                    raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")
                yield answer

    monkeypatch.setattr(feeds, "video_stream", lambda _: None)
    with feeds.feed_of(Container()) as feed:
        assert list(map(bytes, feed.packets)) == [b"a", b"b"]
