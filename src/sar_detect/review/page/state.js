// What the reviewer has chosen to see, and the lists that follow from it.

import { findWithKey, mission } from "./mission.js";
import { VERDICTS } from "./words.js";

export const FIND_FILTERS = { all: "All", unreviewed: "To review", ...VERDICTS, disputed: "Disputed", colour: "By colour" };
export const PHOTO_FILTERS = { empty: "No finds", faulty: "Not fully searched", looked: "Looked through", all: "All" };

export const state = {
  view: "finds",
  threshold: undefined,
  hasOwnThreshold: false, // or else it is the search's
  findFilter: "all",
  photoFilter: "empty",
  me: undefined, // the reviewer's name
  team: undefined, // the server's latest word on who holds what
  outages: 0, // pictures that failed in one are fetched again after it
};

let lists = new Map(); // filtering 100,000 finds is worth doing once for each change
let listsFor;

function listed(name, make) {
  const now = `${mission.version} ${state.threshold}`;
  if (listsFor !== now) [lists, listsFor] = [new Map(), now];
  return lists.get(name) ?? lists.set(name, make()).get(name);
}

// No threshold hides a find that a reviewer has kept or left a note on. Other views or a colour can make a find of
// a weak box.
export const passesThreshold = (find) =>
  find.score >= state.threshold ||
  (!find.is_weak && mission.min_score >= state.threshold) ||
  (find.verdict === "unreviewed" ? find.opinions.some(({ note }) => note) : find.verdict !== "not");

// In the search's own order.
const findsByFilter = () =>
  listed("finds", () => {
    const by = Object.fromEntries(Object.keys(FIND_FILTERS).map((filter) => [filter, []]));
    for (const find of mission.finds) {
      if (!passesThreshold(find)) continue;
      by.all.push(find);
      if (find.needsReview) by.unreviewed.push(find);
      if (find.verdict !== "unreviewed") by[find.verdict].push(find);
      if (find.is_disputed) by.disputed.push(find);
      if (find.colours) by.colour.push(find);
    }
    return by;
  });

export const findsIn = (filter) => findsByFilter()[filter];

// Those that are kept, then those to review as the verdicts so far have ranked them, then the rejected.
export const findsInOrder = (filter) =>
  listed(`order ${filter}`, () => {
    const places = new Map(mission.order.map((key, place) => [findWithKey(key), place]));
    const [kept, learnt, waiting, rejected] = [[], [], [], []];
    for (const find of findsIn(filter)) {
      if (find.needsReview) (places.has(find) ? learnt : waiting).push(find);
      else (find.verdict === "not" ? rejected : kept).push(find);
    }
    return kept.concat(learnt.sort((a, b) => places.get(a) - places.get(b)), waiting, rejected);
  });

export const boxesOn = (photo) => photo?.sightings.filter(({ find }) => passesThreshold(find)) ?? [];

const isMarkOrRejected = (sighting) => sighting.score === null || sighting.find.verdict === "not";
const PHOTO_TESTS = {
  empty: (photo) =>
    photo.can_be_shown &&
    ["searched", "partial"].includes(photo.status) &&
    photo.sightings.every((each) => isMarkOrRejected(each) || !passesThreshold(each.find)),
  faulty: (photo) => photo.fault,
  looked: (photo) => photo.looked.length,
  all: () => true,
};

export const photosIn = (filter) => listed(`photos ${filter}`, () => mission.photos.filter(PHOTO_TESTS[filter]));

// The other reviewer who has it in hand, if any.
export const holderOf = (item) => state.team?.taken[handKey(item)];
export const handKey = (item) => `${item.path ? "photo" : "find"} ${item.key}`;
