// Where the reviewer is. Only their own acts move it: news from the server and drawing the page never do.

import { Lineup } from "./lineup.js";
import { findNow, findWithKey, firstToSee, mission, photoWithKey, sightingWithId } from "./mission.js";
import { findsInOrder, handKey, holderOf, passesThreshold, photosIn, state } from "./state.js";
import { thisTab } from "./storage.js";

const MOST_WANTED = 12;
const REACTION_MS = 250;
const CHOICES = ["view", "threshold", "hasOwnThreshold", "findFilter", "photoFilter"];

export const findLineup = new Lineup(findNow);
export const photoLineup = new Lineup(({ key }) => photoWithKey(key));
// How many items of each reach to the bottom of the screen.
export const inSight = { finds: () => 0, photos: () => 0 };

// Sightings are selected, not finds, since finds regroup as photos arrive. Photos has a selection of its own.
const ids = { sighting: undefined, photo: undefined, box: undefined };
let isOwedFind = true; // they have asked for the next find, and it has not been dealt yet
let settledAt = 0;
let lastIndex = -1; // of the selected find
const arrivals = new Map(); // when sightings joined the selected find, by their ids
const dealtAway = new Set(); // passed over because someone else held them

export const selectedPhoto = () => photoWithKey(ids.photo);
export const selectedInFinds = () => sightingWithId(ids.sighting);
export const selected = () => sightingWithId(state.view === "photos" ? ids.box : ids.sighting);
export const isDealing = () => isOwedFind && state.view !== "photos";
// A find that came up by itself a moment ago has not been looked at.
export const target = () => (isDealing() || performance.now() < settledAt ? undefined : selected());

const findIndex = () => findLineup.items.findIndex(({ sightings }) => sightings.some(({ id }) => id === ids.sighting));
const photoIndex = () => photoLineup.items.findIndex(({ key }) => key === ids.photo);
const isQueue = () => ["all", "unreviewed"].includes(state.findFilter);

// After any change to the mission or the choices.
export function lineUp() {
  const index = ids.sighting ? findIndex() : -1;
  const kept = isOwedFind && !ids.sighting ? 0 : Math.max(inSight.finds(), index + 1);
  findLineup.update(findsInOrder(state.findFilter), kept);
  const find = selectedInFinds()?.find;
  if (find && kept) findLineup.bring(find, index < 0 ? Infinity : kept, index < 0 ? lastIndex : index);
  lastIndex = find ? findLineup.items.indexOf(find) : lastIndex;
  if (state.view !== "photos") return;
  photoLineup.update(photosIn(state.photoFilter), Math.max(inSight.photos(), photoIndex() + 1));
  if (!selectedPhoto() && (!ids.photo || !mission.more)) selectPhoto(photosToCome()[0] ?? photoLineup.items[0]);
}

export function select(sighting) {
  if (!sighting) return;
  if (state.view === "photos" && sighting.photo.key === ids.photo) return void (ids.box = sighting.id);
  if (state.view === "photos") state.view = "finds";
  [ids.sighting, isOwedFind, settledAt] = [sighting.id, false, 0];
  if (!findLineup.items.includes(sighting.find)) findLineup.bring(sighting.find, 0, lastIndex);
}

export const deselectBox = () => (ids.box = undefined);

export function selectPhoto(photo) {
  if (photo && photo.key !== ids.photo) [ids.photo, ids.box] = [photo.key, undefined];
}

export function returnToPhoto(photo) {
  state.view = "photos";
  selectPhoto(photo);
}

export function choose(choices) {
  Object.assign(state, choices);
  if ("photoFilter" in choices) {
    photoLineup.clear();
    ids.photo = ids.box = undefined;
  }
  if ("findFilter" in choices || "threshold" in choices) {
    findLineup.clear();
    const find = selectedInFinds()?.find;
    if ("findFilter" in choices || !find || !passesThreshold(find)) [ids.sighting, isOwedFind] = [undefined, true];
  }
  lineUp();
  deal();
}

export function move(columns, rows, columnsARow) {
  const step = (items, index, by) => items[Math.min(Math.max(index + by, 0), items.length - 1)];
  if (state.view === "photos") return selectPhoto(step(photoLineup.items, photoIndex(), columns + rows));
  select(firstToSee(step(findLineup.items, lastIndex, columns + rows * columnsARow)));
}

// After a verdict. In a list such as "Unsure" the reviewer is going through them all, judged or not.
export function advance() {
  const { find } = selectedInFinds();
  if (find.needsReview) return select(firstToSee(find));
  if (!isQueue()) return move(1, 0, 0);
  isOwedFind = true;
  deal();
}

// Give the reviewer the find that they are owed. With others about, it must be one that the server has dealt them.
export function deal({ isLate = false } = {}) {
  if (!isDealing()) return;
  const { team } = state;
  const isFirst = !selectedInFinds();
  if (!isQueue()) return select(firstToSee(findLineup.items[0]));
  if (!team) return;
  const free = findsToCome();
  const next = team.others.length && !team.isStale ? free.find((find) => team.hand.includes(handKey(find))) : free[0];
  if (next) {
    notePassed(findLineup, isFirst ? -1 : lastIndex, next);
    select(firstToSee(next));
    if (isLate && !(isFirst && team.isNew)) settledAt = performance.now() + REACTION_MS;
  } else if (!free.length && !mission.more) {
    select(selectedInFinds() ?? firstToSee(findLineup.items[0]));
  }
}

export function nextPhoto() {
  const next = photosToCome()[0];
  if (next) notePassed(photoLineup, photoIndex(), next);
  selectPhoto(next);
  return next;
}

// Their holder may leave, and they must not then wait until the end of the list.
function notePassed({ items }, index, next) {
  for (const item of items.slice(index + 1, items.indexOf(next))) if (holderOf(item)) dealtAway.add(handKey(item));
}

function toCome(items, isOpen) {
  const found = new Set();
  for (const item of items) if (isOpen(item) && !holderOf(item) && found.add(item).size === MOST_WANTED) break;
  return [...found];
}

const wasDealtAway = (item) => dealtAway.size > 0 && dealtAway.has(handKey(item));
const findsToCome = () =>
  toCome(findLineup.from(selectedInFinds() ? lastIndex : -1, wasDealtAway), (find) => find.needsReview);
const photosToCome = () =>
  toCome(photoLineup.from(photoIndex(), wasDealtAway), (photo) => photo.can_be_shown && !photo.looked.length);

// What the reviewer has in view, and then what they would come to next.
export function wanted() {
  const items =
    state.view === "photos"
      ? [selectedPhoto(), ...photosToCome().slice(0, 1)]
      : [selectedInFinds()?.find, ...(isQueue() ? findsToCome() : [])];
  return items.filter(Boolean).map(handKey);
}

export const upNext = () => (state.view === "photos" ? photosToCome()[0] : firstToSee(findsToCome()[0])?.photo);

export function remember() {
  thisTab.set(`place ${mission.id}`, { choices: CHOICES.map((name) => [name, state[name]]), ids });
}

// As it was before a reload. The selected find may be in a later part of the mission.
export function recall() {
  const place = thisTab.get(`place ${mission.id}`);
  Object.assign(state, Object.fromEntries(place?.choices ?? []));
  Object.assign(ids, place?.ids);
  isOwedFind = !ids.sighting;
  return Boolean(place);
}

// After news. `before` is the find that was selected, and `wasAsked` says that the reviewer regrouped it.
export function keepSelection(before, wasAsked) {
  if (ids.sighting && !selectedInFinds() && !mission.more) {
    // A track lists other sightings as it goes on. Else its photo was repaired, or its mark undone.
    ids.sighting = firstToSee(findWithKey(before?.key))?.id;
  }
  if (!before || wasAsked) return;
  const known = new Set(before.sightings.map(({ id }) => id));
  for (const { id } of selectedInFinds()?.find.sightings ?? []) if (!known.has(id)) arrivals.set(id, performance.now());
}

// It came after the reviewer's finger had begun to move.
export const hasJustCome = ({ id }) => performance.now() - arrivals.get(id) < REACTION_MS;
