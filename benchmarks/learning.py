"""Count the verdicts that it takes to reach pasted people, in the fixed order and in the learnt one.

python benchmarks/learning.py DIR [--labels train.json] [--people 10] [--min-score 0.25]

DIR is the --out of benchmarks/learning_search.py. The reviewer keeps the pasted people and rejects all else,
real bystanders too. People whom --labels names are left out, since they would be most of the finds.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

from sar_detect import Mission
from sar_detect.evaluation.labels import read_labels
from sar_detect.mission.reviews import Opinion, Review
from sar_detect.review.learning import Learner

COLUMNS, FIRST_SCREEN = 4, 16  # the page's cards on a laptop. It moves none that is on the screen.
TRIALS = 200


def has_middle_in(box, other):
    return all(other[axis] <= (box[axis] + box[axis + 2]) / 2 <= other[axis + 2] for axis in (0, 1))


def sort_finds(mission, pasted, labelled, min_score):
    """The best find of each pasted person, by their place in `pasted`; and the finds that are nobody's."""
    known = defaultdict(list)
    for index, person in enumerate(pasted):
        known[Path(person["photo"]).parts].append((index, person["box"]))
    for photo in labelled:
        known[photo.path.parts[-2:]] += [(None, box) for box in (*photo.xyxy, *photo.ignore_xyxy)]
    people, others = {}, []
    for find in (find for find in mission.finds() if find.score >= min_score or not find.is_weak):
        owners = [
            index
            for record, sighting in find.sightings
            for index, box in known[Path(record.source).parts[-2:]]
            if has_middle_in(sighting.box, box)
        ]
        if not owners:
            others.append(find)
        elif owners[0] is not None:
            people.setdefault(owners[0], find)
    return people, others


def give(find, verdict):
    for each in find.members:
        each.review = Review((Opinion("", verdict, judged=len(each.seen)),) if verdict else ())


def verdicts_needed(order, people):
    """`order` is the fixed one."""
    learner, by_key, left, count = Learner(), {find.key: find for find in order}, set(people), 0
    learner.take(order)
    while left:
        find = order[count]
        give(find, "person" if find in left else "not")
        left.discard(find)
        learner.take([find])
        kept, count = order[: max(FIRST_SCREEN, (count // COLUMNS + 2) * COLUMNS)], count + 1
        learnt = [by_key[key] for key in learner.order(0, len(order))]
        order = list(dict.fromkeys([*kept, *learnt, *order]))
    for find in order:
        give(find, None)
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--people", type=int, default=10)
    parser.add_argument("--min-score", type=float, default=0.25)
    parser.add_argument("--trials", type=int, default=TRIALS)
    args = parser.parse_args()
    mission = Mission(args.folder / "results", args.min_score)
    pasted = json.loads((args.folder / "pasted.json").read_text())
    found, others = sort_finds(
        mission, pasted, read_labels(args.labels) if args.labels else [], args.min_score
    )
    ranks = {find: rank for rank, find in enumerate(mission.finds())}
    print(
        f"{len(mission.pictures)} pictures, with {len(others)} finds that are not pasted or labelled people"
    )
    for masks in dict.fromkeys(person["masks"] for person in pasted):
        indices = [index for index, person in enumerate(pasted) if person["masks"] == masks]
        pool, rng, counts = (
            list({found[i]: None for i in indices if i in found}),
            np.random.default_rng(0),
            [],
        )
        for _ in range(args.trials):
            people = [pool[index] for index in rng.choice(len(pool), args.people, replace=False)]
            order = sorted([*people, *others], key=ranks.get)
            counts.append((1 + max(map(order.index, people)), verdicts_needed(order, people)))
        fixed, learnt = np.array(counts).T
        print(
            f"{masks}: {len(pool)} of {len(indices)} are finds. Verdicts to reach {args.people}: "
            f"fixed {fixed.mean():.1f} (median {np.median(fixed):.0f}), "
            f"learnt {learnt.mean():.1f} ({np.median(learnt):.0f}), ratio {learnt.sum() / fixed.sum():.2f}. "
            f"Half or fewer in {np.mean(learnt <= fixed / 2):.0%} of trials; "
            f"more in {np.mean(learnt > fixed):.0%}, by {max((learnt - fixed).max(), 0)} at most"
        )


if __name__ == "__main__":
    main()
