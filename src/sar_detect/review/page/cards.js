// A find's card and a photo's row. A signature changes whenever the thing would be built otherwise.

import { cropUrl } from "./api.js";
import { count, element } from "./dom.js";
import { observationsShown } from "./mission.js";
import { boxesOn, holderOf, state } from "./state.js";
import { VERDICTS, nameOf, photoName } from "./words.js";

export function picturesOf(find) {
  const crops = observationsShown(find).map(([best]) => element("img", { src: cropUrl(best), alt: "No picture" }));
  return element("figure", {}, ...crops.map((crop) => element("span", {}, crop)));
}

function standing(find) {
  if (find.is_disputed) return "Disputed";
  if (find.verdict !== "unreviewed") return VERDICTS[find.verdict] + (find.needsReview ? " + new" : "");
  return find.seen > 1 ? `seen ${find.seen}×` : "";
}

const notesOf = (find) => find.opinions.map(({ note }) => note).filter(Boolean).join("; ");
const tagOf = (find) => (find.needsReview && holderOf(find) ? `With ${holderOf(find)}` : (find.title ?? ""));

export function card(find) {
  const caption = element(
    "p",
    {},
    element("b", {}, nameOf(find)),
    element("span", {}, find.score.toFixed(2)),
    element("span", {}, (notesOf(find) && "✎ ") + standing(find)),
  );
  const tag = element("small", {}, tagOf(find));
  const attributes = { class: find.is_disputed ? "card disputed" : "card", "data-verdict": find.verdict, title: notesOf(find) };
  return element("div", attributes, element("div", {}, picturesOf(find), tag, caption));
}

export function cardSignature(find) {
  const pictures = observationsShown(find).map(([{ id }]) => id);
  return [find.key, pictures, find.verdict, standing(find), find.score, notesOf(find), tagOf(find), state.outages].join();
}

function describe(photo) {
  if (photo.status === "skipped") return `Left out: ${photo.reason}`;
  return photo.fault ?? count(boxesOn(photo).length, "find");
}

const whoLooked = (photo) =>
  photo.looked.length ? `✓ ${photo.looked.join(", ")}` : holderOf(photo) ? `With ${holderOf(photo)}` : "";

export const row = (photo) =>
  element(
    "div",
    { class: `row ${photo.status}`, title: `${photo.source}\n${describe(photo)}` },
    element("p", {}, element("bdi", {}, photoName(photo)), element("small", {}, whoLooked(photo))),
    element("span", {}, describe(photo)),
  );

export const rowSignature = (photo) => [photo.key, photoName(photo), describe(photo), whoLooked(photo)].join();
