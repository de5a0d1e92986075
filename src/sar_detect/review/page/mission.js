// The finds and photos as the server last gave them, with the reviewer's unconfirmed actions on top.

import { standing } from "./outbox.js";

const FAULTS = { partial: "Not fully searched", failed: "NOT searched" };
const MOST_HOPEFUL_FIRST = ["person", "clue", "unsure", "unreviewed", "not"];
const MOST_SHOWN = 9;
const MOST_INSERTED = 50;
const NO_OPINIONS = [];

// The rest of the server's latest answer is copied here too. `version` counts the changes.
export const mission = { finds: [], photos: [], order: [], version: 0 };

const finds = new Map();
const photos = new Map();
const sightings = new Map();
const namesakes = new Map(); // photos, by their file's name
let overlaid = []; // what to call, to take the unconfirmed actions off again

export const findWithKey = (key) => finds.get(key);
export const photoWithKey = (key) => photos.get(key);
export const sightingWithId = (id) => sightings.get(id);
// Each answer brings new objects for what has changed, and a weak candidate changes its key.
export const findNow = (find) => finds.get(find.key) ?? sightings.get(find.sightings[0].id)?.find;

const byRank = (a, b) =>
  a.is_weak - b.is_weak || a.is_clue - b.is_clue || b.evidence - a.evidence || a.number - b.number;

export function takeAnswers(answers) {
  while (overlaid.length) overlaid.pop()();
  answers.forEach(takeAnswer);
  standing().forEach(overlay);
  mission.version += 1;
}

function takeAnswer(changes) {
  const before = changes.afresh ? { finds: [], photos: [] } : mission;
  if (changes.afresh) for (const known of [finds, photos, sightings, namesakes]) known.clear();
  const newPhotos = changes.photos.map(takePhoto).filter(Boolean);
  for (const key of changes.gone_photos) Object.assign(photos.get(key) ?? {}, { isGone: photos.delete(key) });
  for (const key of [...changes.gone_finds, ...changes.finds.map(({ key }) => key)]) dropFind(key);
  changes.finds.forEach(addFind);
  Object.assign(mission, changes, {
    finds: merged(before.finds, changes.finds, byRank),
    photos: merged(before.photos, newPhotos, (a, b) => a.order - b.order),
  });
}

// `old` is in order already. Sorting 100,000 finds afresh would hold up each verdict.
function merged(old, added, order) {
  const items = old.filter(({ isGone }) => !isGone);
  if (added.length > MOST_INSERTED) return items.concat(added).sort(order);
  for (const item of added) {
    let [low, high] = [0, items.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      [low, high] = order(items[middle], item) > 0 ? [low, middle] : [middle + 1, high];
    }
    items.splice(low, 0, item);
  }
  return items;
}

// Gives the photo if it is new.
function takePhoto(given) {
  given.fault = FAULTS[given.status] && `${FAULTS[given.status]}: ${given.reason}`;
  given.path = given.source.split(/[\\/]/);
  if (photos.has(given.key)) return void Object.assign(photos.get(given.key), given);
  const photo = Object.assign(given, { sightings: [] });
  const name = `${photo.path.at(-1)} ${photo.part}`;
  photo.namesakes = namesakes.get(name) ?? namesakes.set(name, []).get(name);
  photo.namesakes.push(photo);
  photos.set(photo.key, photo);
  return photo;
}

function dropFind(key) {
  const find = finds.get(key);
  if (!find) return;
  find.isGone = finds.delete(key);
  for (const sighting of find.sightings) {
    sighting.photo.sightings.splice(sighting.photo.sightings.indexOf(sighting), 1);
    if (sightings.get(sighting.id) === sighting) sightings.delete(sighting.id);
  }
}

function addFind(find) {
  find.verdict ??= "unreviewed";
  find.opinions = find.opinions?.map(([by, verdict, note]) => ({ by, verdict, note })) ?? NO_OPINIONS;
  find.is_weak ??= false;
  find.is_clue ??= false;
  find.isGone = false;
  finds.set(find.key, find);
  for (const sighting of find.sightings) {
    sighting.find = find;
    sighting.photo = photos.get(sighting.photo);
    sighting.photo.sightings.push(sighting);
    sightings.set(sighting.id, sighting);
  }
  find.needsReview = isWaiting(find.sightings);
}

function overlay(action) {
  const { kind, by, record } = action;
  if (kind === "verdict") overlayOpinion(action.sightings, by, { verdict: action.verdict });
  if (kind === "note") overlayOpinion(action.sightings, by, { note: action.note });
  if (kind === "reject") for (const ids of action.finds) overlayOpinion(ids, by, { verdict: "not" });
  if (kind === "mark" && photos.has(record) && !sightings.has(action.sighting)) overlayMark(action);
  if (kind === "look" && photos.has(record)) {
    const others = photos.get(record).looked.filter((name) => name !== by);
    setForNow(photos.get(record), { looked: action.looked ? [...others, by] : others });
  }
}

// Roughly what the server will make of it.
function overlayOpinion(ids, by, said) {
  const covered = ids.map(sightingWithId).filter(Boolean);
  for (const sighting of said.verdict ? covered : []) setForNow(sighting, { judged: true });
  for (const find of new Set(covered.map(({ find }) => find))) {
    const own = { by, note: "", ...find.opinions.find((each) => each.by === by), ...said };
    const opinions = [...find.opinions.filter((each) => each.by !== by), own];
    const needsReview = isWaiting(find.sightings);
    const verdicts = [...opinions.map(({ verdict }) => verdict), needsReview && "unreviewed"];
    const verdict = MOST_HOPEFUL_FIRST.find((each) => verdicts.includes(each)) ?? find.verdict;
    setForNow(find, { opinions, needsReview, verdict });
  }
}

function overlayMark({ sighting: id, record, box, by }) {
  addFind({
    ...{ key: id, number: null, score: 1, evidence: 1, seen: 1, lat: null, isUnsaved: true },
    ...{ verdict: "person", opinions: [[by, "person", ""]] },
    sightings: [{ id, photo: record, box, score: null, observation: 0, judged: true }],
  });
  overlaid.push(() => dropFind(id));
}

function setForNow(target, values) {
  const before = Object.fromEntries(Object.keys(values).map((name) => [name, target[name]]));
  overlaid.push(() => Object.assign(target, before));
  Object.assign(target, values);
}

// An observation is a sighting in a photo, or a whole track in a video. The one that gives the position is first.
export function observationsOf(find) {
  const observations = [];
  for (const sighting of find.sightings) (observations[sighting.observation] ??= []).push(sighting);
  return observations;
}

// One of them may be a person where the rest are a rock. So a find's card shows each, and those that do not fit on
// it wait for a verdict of their own.
export function observationsShown(find) {
  const every = observationsOf(find);
  const waiting = every.filter(isWaiting);
  return (every.length > MOST_SHOWN && waiting.length ? waiting : every).slice(0, MOST_SHOWN);
}

// What a verdict covers, but for observations whose sightings all pass `isUnseen`.
export function idsShown(find, isUnseen = () => false) {
  const shown = find.needsReview ? observationsShown(find) : observationsOf(find);
  return shown.filter((each) => !each.every(isUnseen)).flatMap((each) => each.map(({ id }) => id));
}

const isWaiting = (sightings) => sightings.some(({ judged }) => !judged);
export const firstToSee = (find) => find && (observationsShown(find).find(isWaiting) ?? find.sightings)[0];
