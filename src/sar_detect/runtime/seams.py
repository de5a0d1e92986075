"""What becomes of a box that a window's inner edge cuts."""

from __future__ import annotations

import numpy as np

from sar_detect.boxes import areas, centres, paired_iou, points_within
from sar_detect.detections import Detections
from sar_detect.runtime.fusion import unsuppressed
from sar_detect.runtime.windows import Windows, boxes_within

EDGE_PX = 4  # a box that ends this near an inner edge, in input pixels, may go on beyond it
SAME_PERSON_IOU = 0.45


def cut_boxes(
    xyxy: np.ndarray, window: np.ndarray, windows: Windows, picture_wh: tuple[int, int]
) -> np.ndarray:
    """The mask of the boxes that reach an inner edge of the window that each came from."""
    interiors = windows.interiors(picture_wh, EDGE_PX)[window]
    return ((xyxy[:, :2] < interiors[:, :2]) | (xyxy[:, 2:] > interiors[:, 2:])).any(1)


def unexplained(pieces: Detections, whole: Detections) -> Detections:
    """The cut boxes that do not lie mostly in a whole one."""
    if not len(pieces) or not len(whole):
        return pieces
    host, guest = points_within(whole.xyxy, centres(pieces.xyxy))
    inside = pieces.xyxy[guest].clip(np.tile(whole.xyxy[host, :2], 2), np.tile(whole.xyxy[host, 2:], 2))
    explained = np.zeros(len(pieces), bool)
    explained[guest[areas(inside) > 0.6 * areas(pieces.xyxy[guest])]] = True
    return pieces[~explained]


def join_seams(
    found: Detections, window: np.ndarray, windows: Windows, picture_wh: tuple[int, int]
) -> Detections:
    """Drop the cut boxes, given the tile that each came from.

    Someone longer than the tiles' overlap is whole in none of them, and is put together from the pieces.
    """
    is_cut = cut_boxes(found.xyxy, window, windows, picture_wh)
    if not is_cut.any():
        return found
    # The wider margin keeps two tiles from each leaving a person to the other.
    shown_whole = np.zeros(len(found), bool)
    shown_whole[boxes_within(windows.interiors(picture_wh, 2 * EDGE_PX), found.xyxy)[1]] = True
    kept = np.flatnonzero(~(is_cut & shown_whole))
    if not is_cut[kept].any():
        return found[kept]
    # A piece must stand once in its tile, or its duplicates would outlive the joining.
    kept = kept[np.argsort(-found.scores[kept], kind="stable")]
    by_tile = (kept[window[kept] == tile] for tile in np.unique(window[kept]))
    kept = np.concatenate([own[unsuppressed(found.xyxy[own], SAME_PERSON_IOU)] for own in by_tile])
    return _join_pieces(found[kept], np.flatnonzero(is_cut[kept]), windows.rects[window[kept]])


def _join_pieces(found: Detections, pieces: np.ndarray, rects: np.ndarray) -> Detections:
    """Unite each piece with the boxes of other tiles that agree with it in the part that both tiles show."""
    reach = np.tile((found.xyxy[:, 2:] - found.xyxy[:, :2]).max(0, initial=0) / 2, 2) * [-1, -1, 1, 1]
    place, other = points_within(found.xyxy[pieces] + reach, centres(found.xyxy))
    piece = pieces[place]
    start = np.tile(np.maximum(rects[piece, :2], rects[other, :2]), 2)
    end = np.tile(np.minimum(rects[piece, 2:], rects[other, 2:]), 2)
    agreement = paired_iou(found.xyxy[piece].clip(start, end), found.xyxy[other].clip(start, end))
    same = (agreement > SAME_PERSON_IOU) & (rects[piece] != rects[other]).any(1)

    # Only boxes that are each other's best match in their tiles unite, lest a weak box bridge two people.
    group = np.arange(len(found))
    taken: set[tuple[int, bytes]] = set()
    strength = np.minimum(found.scores[piece], found.scores[other]) * agreement
    for pair in np.flatnonzero(same)[np.argsort(-strength[same], kind="stable")]:
        a, b = piece[pair], other[pair]
        claims = {(a, rects[b].tobytes()), (b, rects[a].tobytes())}
        if not claims & taken:
            taken |= claims
            group[group == group[b]] = group[a]
    scores = np.zeros(len(found), np.float32)
    np.maximum.at(scores, group, found.scores)
    trusted = found.scores >= scores[group] / 2  # a doubtful piece must not stretch a sure box
    xyxy = np.tile([np.inf, np.inf, 0, 0], (len(found), 1))
    np.minimum.at(xyxy[:, :2], group[trusted], found.xyxy[trusted, :2])
    np.maximum.at(xyxy[:, 2:], group[trusted], found.xyxy[trusted, 2:])
    return Detections(xyxy, scores)[np.unique(group)]
