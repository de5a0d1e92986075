// The sheet of finds that look like a rejected one, to reject together.

import { get } from "./api.js";
import { picturesOf } from "./cards.js";
import { $, count, element, toast } from "./dom.js";
import { onSingleClick } from "./keys.js";
import { findWithKey, idsShown, sightingWithId } from "./mission.js";
import { advance, lineUp, selected } from "./selection.js";
import { holderOf, state } from "./state.js";
import { allSaved, send } from "./sync.js";
import { inTurn } from "./turns.js";
import { nameOf } from "./words.js";

let rejected; // the id of a sighting of the find last rejected
let tiles = [];

// A tile counts only once its pictures have loaded and it has been on the screen.
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) target.wasInSight ||= isIntersecting;
    showCount();
  },
  { threshold: 0.8 },
);
const isSeen = (tile) => tile.wasInSight && [...tile.querySelectorAll("img")].every((each) => each.naturalWidth);
const chosen = () => tiles.filter((tile) => isSeen(tile) && tile.getAttribute("aria-pressed") === "true");

// Not one that anyone has said anything of, or that another reviewer has in hand.
async function lookAlikesOf(id) {
  await allSaved();
  const keys = await get("api/alike", { id, min_score: state.threshold });
  return keys.map(findWithKey).filter((find) => find?.needsReview && !find.opinions.length && !holderOf(find));
}

export async function offerLookAlikes(id) {
  rejected = id;
  $("#alike b").textContent = "";
  const finds = id ? await lookAlikesOf(id).catch(() => []) : [];
  if (id === rejected && finds.length) $("#alike b").textContent = finds.length;
}

export async function showLookAlikes() {
  const model = selected()?.find.verdict === "not" ? selected() : sightingWithId(rejected);
  if (!model) return toast("Reject a find first. This then shows those that look like it.");
  // It opens at once, so that no key reaches the finds behind it.
  $("#sheet h2").textContent = `Finds that look like ${nameOf(model.find)}, which was rejected`;
  $("#sheet-model").replaceChildren(picturesOf(model.find));
  fill([], "Looking…");
  $("#sheet").showModal();
  try {
    const finds = await lookAlikesOf(model.id);
    fill(finds, finds.length ? "Tap any that might be a person or a clue, to keep it for review." : "There are none.");
  } catch (error) {
    fill([], error.message);
  }
}

function fill(finds, advice) {
  watcher.disconnect();
  tiles = finds.map(tileOf);
  $("#sheet-advice").textContent = advice;
  $("#sheet-tiles").replaceChildren(...tiles);
  tiles.forEach((tile) => watcher.observe(tile));
  showCount();
}

function tileOf(find) {
  const onclick = () => {
    tile.setAttribute("aria-pressed", tile.getAttribute("aria-pressed") !== "true");
    showCount();
  };
  const tile = element("button", { "aria-pressed": true, onclick }, picturesOf(find), element("span", {}, nameOf(find)));
  tile.addEventListener("load", showCount, true);
  return Object.assign(tile, { ids: idsShown(find) });
}

function showCount() {
  const many = chosen().length;
  Object.assign($("#sheet-reject"), { textContent: `Reject ${count(many, "find")}`, disabled: !many });
  $("#sheet-unseen").hidden = tiles.every((tile) => tile.wasInSight);
}

onSingleClick($("#sheet-reject"), () => {
  const finds = chosen().map(({ ids }) => ids);
  $("#sheet").close();
  inTurn(() => {
    const wasWaiting = selected()?.find.needsReview;
    send({ kind: "reject", finds, about: { count: finds.length } });
    offerLookAlikes();
    lineUp();
    if (wasWaiting && !selected().find.needsReview && state.view !== "photos") advance();
    toast(`Rejected ${count(finds.length, "find")}. Undo takes them all back.`);
  });
});
