// What the reviewer can do to finds and photos. Run each through `inTurn`.

import { isInTrouble } from "./alarm.js";
import { toast } from "./dom.js";
import { idsShown, observationsOf, photoWithKey, sightingWithId } from "./mission.js";
import { standing } from "./outbox.js";
import { viewer } from "./render.js";
import {
  advance, deselectBox, hasJustCome, lineUp, nextPhoto, returnToPhoto, select, selected, selectedPhoto, target,
} from "./selection.js";
import { offerLookAlikes } from "./sheet.js";
import { findsIn, holderOf, state } from "./state.js";
import { send, sendAndWait } from "./sync.js";
import { describeAction, nameOf, photoName } from "./words.js";

export function judge(verdict) {
  const find = target()?.find;
  const sightings = find && idsShown(find, hasJustCome);
  if (!sightings?.length) return;
  const wasWaiting = find.needsReview;
  send({ kind: "verdict", sightings, verdict, about: { number: find.number } });
  if (state.view === "photos") return;
  offerLookAlikes(verdict === "not" && sightings[0]);
  lineUp();
  advance();
  const left = findsIn("unreviewed");
  if (wasWaiting && left.every(holderOf))
    toast(left.length ? "Other reviewers have the rest in hand" : "Every find above the threshold has a verdict");
}

export function mark(photo, box) {
  const sighting = `${photo.key}-${box.join("-")}-marked`; // as the server will name it, so that a note need not wait
  send({ kind: "mark", record: photo.key, box, sighting, about: { photo: photoName(photo) } });
  lineUp();
  select(sightingWithId(sighting));
  toast("Marked as a person");
}

export function setLooked(looked) {
  const photo = selectedPhoto();
  if (state.view !== "photos" || !viewer.hasPicture || photo.looked.includes(state.me) === looked) return;
  send({ kind: "look", record: photo.key, looked, about: { photo: photoName(photo) } });
}

export function toggleLooked() {
  if (state.view !== "photos" || !viewer.hasPicture) return;
  if (selectedPhoto().looked.includes(state.me)) setLooked(false);
  else finishPhoto();
}

export function nextPart() {
  deselectBox();
  if (viewer.nextPart()) return;
  if (state.view === "photos") finishPhoto();
  else viewer.zoom(true);
}

function finishPhoto() {
  setLooked(true);
  if (!nextPhoto()) toast("No other photo here is left to look through");
}

export function nextSighting() {
  const sightings = state.view === "photos" ? [] : (selected()?.find.sightings ?? []);
  select(sightings[(sightings.indexOf(selected()) + 1) % sightings.length]);
}

export function split() {
  const sighting = target();
  if (sighting && observationsOf(sighting.find).length > 1)
    return regroup(sighting, { kind: "split" }, "It is now a find of its own,");
}

export function join() {
  const sighting = target();
  const number = sighting && prompt(`${nameOf(sighting.find)} is the same thing as find number:`)?.match(/\d{1,9}/);
  if (number) return regroup(sighting, { kind: "join", number: Number(number[0]) }, "It is now part of");
}

function regroup({ id, find }, fields, told) {
  return byServer({ ...fields, sighting: id, about: { number: find.number } }, () =>
    toast(`${told} ${nameOf(sightingWithId(id)?.find ?? find)}`),
  );
}

export function undo() {
  const last = standing().at(-1);
  if (!last) return byServer({ kind: "undo" }, showUndone);
  send({ kind: "undo", of: last.id });
  showUndone({ ...last, ...last.about, sightings: last.sightings ?? last.finds?.[0] ?? [last.sighting] });
}

function showUndone(action) {
  const photo = action.kind === "look" && photoWithKey(action.record);
  if (photo) action.photo = photoName(photo);
  toast(action.kind ? `Undid ${describeAction(action)}` : "You have nothing to undo");
  offerLookAlikes();
  lineUp();
  if (photo) returnToPhoto(photo);
  else select(action.sightings?.map(sightingWithId).find(Boolean));
}

// If it is not done, the keys pressed after it would act on what was selected before, so they are dropped.
function byServer(fields, finish) {
  if (isInTrouble()) {
    toast("This must wait until sar-detect answers again");
    return new Promise((resolve) => setTimeout(resolve, 500));
  }
  return sendAndWait(fields).then((outcome) => !outcome.refusal && (() => finish(outcome)));
}
