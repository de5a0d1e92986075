"""Short streams in the forms in which video arrives."""

import av

from sar_detect.synthetic.panning import pan
from tests.video import ground_with, wait_for

FPS, KEY_EVERY = 30, 6


def next_frame(camera, size_wh=(320, 240)):
    return wait_for(lambda: (arrival := camera.take(1)) and arrival.frame.size_wh == size_wh and arrival)


def write_coded(path, codec="h264", b_frames=0, frames=12):
    name, more = codec.replace("h", "x"), ":log-level=none:pools=none:open-gop=0" * (codec == "h265")
    settings = f"keyint={KEY_EVERY}:scenecut=0:bframes={b_frames}:repeat-headers=1{more}"
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            f"lib{name}", FPS, options={"preset": "ultrafast", f"{name}-params": settings}
        )
        stream.width, stream.height = 320, 240
        for rgb in pan(ground_with(size_wh=(320, 240 + 8 * (frames - 1))), 240, 8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        container.mux(stream.encode(None))
    return path


def add_copy(container, stream):
    if hasattr(container, "add_stream_from_template"):
        return container.add_stream_from_template(stream)
    return container.add_stream(template=stream)
