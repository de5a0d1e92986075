import itertools
import socket
from contextlib import closing, suppress

import av
import numpy as np
import pytest

from benchmarks.stream_rig import free_port
from sar_detect.sources import rtp, udp
from sar_detect.sources.frames import Decoder
from sar_detect.sources.live import Camera
from sar_detect.sources.udp import Port, form_begun_by, transport_packets
from tests.sources.streams import KEY_EVERY, add_copy, write_coded
from tests.video import wait_for

FORMS = [
    ("mpegts", "h264"),
    ("mpegts", "h265"),
    ("h264", "h264"),
    ("hevc", "h265"),
    ("rtp", "h264"),
    ("rtp", "h265"),
    ("rtp_mpegts", "h264"),
]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return {codec: write_coded(folder / f"{codec}.ts", codec) for codec in ("h264", "h265")}


def datagrams_of(clip, form, **options):
    """As FFmpeg sends them."""
    sent = []
    with socket.socket(type=socket.SOCK_DGRAM) as receiver, av.open(str(clip)) as source:
        receiver.bind(("127.0.0.1", 0))
        receiver.setblocking(False)

        def drain():
            with suppress(BlockingIOError):
                while True:
                    sent.append(receiver.recv(2**16))

        url = f"udp://127.0.0.1:{receiver.getsockname()[1]}?pkt_size=1472"
        with av.open(url, "w", form, container_options=options) as output:
            copy = add_copy(output, source.streams.video[0])
            for packet in source.demux():
                if packet.size:
                    packet.stream = copy
                    output.mux(packet)
                    drain()
        drain()
    return sent


def garbage(count, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.bytes(rng.choice([1316, 1472, rng.integers(2, 1500)])) for _ in range(count)]


def port_with(datagrams):
    port = Port("udp://127.0.0.1:9")
    port._container, port._datagrams = closing(None), iter(datagrams)
    port.close = lambda: None
    return port


def frames_from(port):
    with port.open() as feed:
        decoder = Decoder(feed.stream, frame_threads=False)
        return [frame for packet in feed.packets for frame in decoder.decode(packet)]


def assert_begins(clip, frames):
    with av.open(str(clip)) as source:
        wanted = [picture.to_ndarray() for picture in source.decode(video=0)]
    assert len(frames) >= len(wanted) - 1
    for frame, picture in zip(frames, wanted[:-1]):  # a sender that stops may keep back the end of the last
        assert not frame.damaged and np.array_equal(frame.picture.to_ndarray(), picture)


@pytest.mark.parametrize(("form", "codec"), FORMS)
def test_the_very_first_frame_after_garbage_is_decoded(clips, form, codec):
    assert_begins(clips[codec], frames_from(port_with(garbage(2000) + datagrams_of(clips[codec], form))))


@pytest.mark.parametrize(("form", "codec"), [each for each in FORMS if each[0] not in ("h264", "hevc")])
def test_garbage_between_a_streams_datagrams_spoils_nothing(clips, form, codec):
    mixed = itertools.chain(
        *zip(datagrams_of(clips[codec], form), (each for each in garbage(999) if len(each) > 200))
    )
    assert_begins(clips[codec], frames_from(port_with(mixed)))


def test_a_stream_that_has_stopped_gives_way_to_another_without_losing_its_first_frame(clips, monkeypatch):
    def datagrams():
        yield from datagrams_of(clips["h264"], "rtp")
        monkeypatch.setattr(udp, "_YIELDING_S", -1)
        yield from datagrams_of(clips["h265"], "rtp", payload_type="111")

    port = port_with(datagrams())
    assert_begins(clips["h264"], frames_from(port))
    assert_begins(clips["h265"], frames_from(port))


def test_a_sender_that_was_cut_off_and_starts_again_is_trusted_from_its_first_frame(clips):
    sent = datagrams_of(clips["h264"], "mpegts")
    frames = frames_from(port_with(sent[:-1] + garbage(100) + sent))
    assert_begins(clips["h264"], frames[-12:])


@pytest.mark.parametrize("codec", ["h264", "h265"])
@pytest.mark.parametrize("seed", range(3))
def test_rtp_is_put_in_order_across_the_wrap_of_its_numbers(clips, codec, seed):
    rng, sent = np.random.default_rng(seed), datagrams_of(clips[codec], "rtp", seq="65530")
    first, *rest = [data for data in sent if rtp.parse(data)]
    places = np.tile(np.arange(len(rest)), 2)  # each comes twice
    shuffled = [rest[at] for at in places[np.argsort(places + rng.uniform(0, 6, len(places)))]]
    assert_begins(clips[codec], frames_from(port_with([first, *shuffled])))


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_a_frame_that_rtp_lost_whole_is_damage_until_the_next_key_frame(tmp_path, codec):
    sent = [
        each
        for each in datagrams_of(write_coded(tmp_path / "a.ts", codec, frames=30), "rtp")
        if rtp.parse(each)
    ]
    lost = sorted({rtp.parse(data).stamp for data in sent})[2]
    frames = frames_from(port_with([data for data in sent if rtp.parse(data).stamp != lost]))
    whole = [(frame.picture.pts - frames[0].picture.pts) // 3000 for frame in frames if not frame.damaged]
    assert whole == [0, 1, *range(KEY_EVERY, 30)]


def test_no_datagram_trips_the_readers():
    rng = np.random.default_rng(1)
    noise = [
        bytes([rng.choice([0x80, 0x90, 0xA0, 0xBF, 0x47])]) + rng.bytes(rng.integers(30)) for _ in range(3000)
    ]
    assert not any(map(form_begun_by, [b"", *noise]))
    assert all(len(data) % 188 == 0 for data in transport_packets(noise))
    datagrams = [each._replace(number=at) for at, each in enumerate(filter(None, map(rtp.parse, noise)))]
    for codec in ("h264", "hevc"):
        assert all(each.data.startswith(rtp.START_CODE) for each in rtp.pictures(codec, datagrams))


def test_a_real_port_says_that_it_gets_garbage_and_then_takes_one_short_burst(clips, monkeypatch):
    monkeypatch.setattr(udp, "READ_S", 0.5)
    address = "127.0.0.1", free_port(socket.SOCK_DGRAM)
    with Camera("rtp://{}:{}".format(*address)) as camera, socket.socket(type=socket.SOCK_DGRAM) as sender:
        wait_for(lambda: sender.sendto(b"noise", address) and "no video begins" in str(camera.open_gap()))
        for data in datagrams_of(clips["h265"], "rtp"):
            sender.sendto(data, address)
        assert not camera.take(30).frame.damaged
