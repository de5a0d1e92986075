// Draws the whole page from the state.

import { setTrouble } from "./alarm.js";
import { get } from "./api.js";
import { card, cardSignature, row, rowSignature } from "./cards.js";
import { showFind } from "./detail.js";
import { $, count, element, show } from "./dom.js";
import { Grid } from "./grid.js";
import { GroundMap } from "./map.js";
import { mission } from "./mission.js";
import { standing } from "./outbox.js";
import * as place from "./selection.js";
import { FIND_FILTERS, PHOTO_FILTERS, boxesOn, findsIn, photosIn, state } from "./state.js";
import { Viewer } from "./viewer.js";
import { nameOf, photoName } from "./words.js";

const SELDOM_USED = ["disputed", "colour"]; // filters that show only when they hold something

export const findGrid = new Grid($("#finds"), {
  leastWidth: (width) => (width < 440 ? 104 : 156),
  heightFor: (width) => width + 27,
  build: card,
  signature: cardSignature,
});
export const photoGrid = new Grid($("#photos"), {
  leastWidth: () => 280,
  heightFor: () => 48,
  build: row,
  signature: rowSignature,
});
export const map = new GroundMap({ onSelect: (find) => findGrid.onSelect(find) });
export const viewer = new Viewer();
Object.assign(place.inSight, { finds: () => findGrid.inSight, photos: () => photoGrid.inSight });

export const onRender = []; // for parts that give commands too, and so cannot be imported here

let outages = 0;
let mapCursor;
let mapDue = 0;

export const revealSelection = () => (state.view === "photos" ? photoGrid : findGrid).revealSelected();

export function render() {
  if (!mission.id) return;
  document.body.dataset.view = state.view;
  place.lineUp();
  renderHeader();
  if (state.view === "photos") renderPhotos();
  else renderFinds();
  showFind(place.selected(), viewer.onSelect);
  for (const draw of onRender) draw();
  if (outages !== state.outages) viewer.retry();
  outages = state.outages;
  place.remember();
}

function renderHeader() {
  const { name, pictures, searched, warnings, more, is_guest, is_in_app, id } = mission;
  const { others = [], can_undo, is_shared } = state.team ?? {};
  document.title = `${name} · sar-detect review`;
  $("#name").textContent = name;
  Object.assign($("#back"), { hidden: !is_in_app, href: `../../#${id}` });
  for (const button of $("#views").children)
    button.setAttribute("aria-pressed", button.dataset.view === state.view);
  // With files still to come, "9 of 9" would read as all of them.
  const tally = warnings.length
    ? `${count(searched, "picture")} searched so far`
    : `${searched.toLocaleString("en")} of ${count(pictures, "picture")} searched`;
  $("#searched").textContent = tally + (more ? "; still loading…" : "");
  const faulty = photosIn("faulty").length;
  show("#unsearched", faulty && `${faulty} not fully searched`);
  show("#unfinished", warnings.join(" "));
  $("#threshold").value = state.threshold;
  $("#threshold-value").value = state.threshold.toFixed(2);
  $("#undo").disabled = !can_undo && !standing().length;
  Object.assign($("#share"), { hidden: is_guest, textContent: is_shared ? "Shared" : "Share" });
  $("#share").setAttribute("aria-pressed", Boolean(is_shared));
  show("#me", (is_guest || is_shared || state.me !== "Host") && state.me && state.me + (others.length ? ` +${others.length}` : ""));
  $("#me").title = others.length ? `Also reviewing: ${others.join(", ")}` : "Change the name";
}

function renderFinds() {
  const finds = place.findLineup.items;
  const sighting = place.selectedInFinds();
  const find = sighting?.find;
  renderFilters($("#find-filters"), state.findFilter, FIND_FILTERS, findsIn);
  if (state.view === "map") renderMap(find);
  else findGrid.show(finds, find);
  const lower = state.threshold > 0 ? "lower the threshold for weaker candidates, and " : "";
  const advice = `No finds here. That does not mean that nobody is there: ${lower}look through the photos.`;
  show("#nothing", !finds.length && (mission.pictures ? advice : "Nothing has been searched yet."));
  renderSource(sighting?.photo, find ? `${nameOf(find)}${alsoCalled(find)} · ` : "");
  viewer.show(sighting?.photo, sighting, boxesOn(sighting?.photo), { next: place.upNext(), staysPut: false });
}

// The ground is fetched for a tenth of the time at most, since a large search takes seconds to outline.
async function renderMap(find) {
  map.show(mission.photos, findsIn(state.findFilter), find);
  if (mapCursor === mission.cursor || mapDue === Infinity) return;
  const wait = mapDue - performance.now();
  mapDue = Infinity;
  if (wait > 0) await new Promise((resolve) => setTimeout(resolve, wait));
  const [start, cursor] = [performance.now(), mission.cursor];
  try {
    map.setGround(await get("api/map"));
    mapCursor = cursor;
    setTrouble("map");
  } catch (error) {
    setTrouble("map", error.message);
  }
  mapDue = start + 10 * (performance.now() - start);
  if (mapCursor === cursor && cursor !== mission.cursor) render();
}

function renderPhotos() {
  const photos = place.photoLineup.items;
  const [photo, box] = [place.selectedPhoto(), place.selected()];
  renderFilters($("#photo-filters"), state.photoFilter, PHOTO_FILTERS, photosIn);
  photoGrid.show(photos, photo);
  show("#nothing", !photos.length && "No photos of this kind.");
  const prefix = box ? nameOf(box.find) : `${photos.indexOf(photo) + 1} of ${photos.length}`;
  renderSource(photo, photo ? `${prefix} · ` : "");
  $("#looked").setAttribute("aria-pressed", Boolean(photo?.looked.includes(state.me)));
  viewer.show(photo, box, boxesOn(photo), { next: place.upNext(), staysPut: true });
}

function renderFilters(bar, chosen, names, itemsIn) {
  Object.entries(names).forEach(([filter, name], index) => {
    const button =
      bar.children[index] ?? bar.appendChild(element("button", { "data-verdict": filter }, name, element("b", {})));
    button.setAttribute("aria-pressed", filter === chosen);
    button.hidden = SELDOM_USED.includes(filter) && filter !== chosen && !itemsIn(filter).length;
    button.lastChild.textContent = itemsIn(filter).length.toLocaleString("en");
  });
}

function renderSource(photo, prefix) {
  Object.assign($("#source"), { textContent: prefix + (photo ? photoName(photo) : ""), title: photo?.source ?? "" });
}

const alsoCalled = ({ also }) => (also ? ` (also #${also.join(", #")})` : "");
