// The panel under the photo: what has been said of a find, its other sightings and its coordinates.

import { cropUrl, get, twinUrl } from "./api.js";
import { $, copy, count, element, show } from "./dom.js";
import { observationsOf } from "./mission.js";
import { isDealing } from "./selection.js";
import { holderOf, state } from "./state.js";
import { VERDICTS, photoName } from "./words.js";

let shown = {};

export function showFind(sighting, onSelect) {
  const find = sighting?.find;
  const own = find?.opinions.find(({ by }) => by === state.me);
  $("#find").hidden = !find;
  document.body.classList.toggle("has-find", Boolean(find));
  for (const button of document.querySelectorAll("#verdicts button")) {
    button.disabled = !find || isDealing();
    button.setAttribute("aria-pressed", button.dataset.verdict === own?.verdict && !find.needsReview);
  }
  showOpinions(find);
  if (!find) return;

  $("#split").hidden = observationsOf(find).length < 2;
  $("#hand-off").hidden = !find.number || !["person", "clue"].includes(find.verdict);
  $("#hand-off").href = `export/sheet?find=${find.number}`;
  const views = observationsOf(find).length;
  const seen = find.looks > views ? `Seen in ${views} of ${find.looks} photos` : count(find.seen, "sighting");
  $("#sightings-title").textContent = [seen, find.title].filter(Boolean).join(" · ");
  const place = [find.lat, find.lon, find.error_m, find.isUnsaved].join();
  const ids = [find.sightings.map(({ id }) => id), find.isUnsaved, state.outages].join();
  if (ids !== shown.ids) showSightings(find);
  for (const [index, button] of $("#sightings").querySelectorAll("button").entries()) {
    button.setAttribute("aria-pressed", find.sightings[index] === sighting);
    button.onclick = () => onSelect(find.sightings[index]);
  }
  if (ids !== shown.ids || sighting.id !== shown.sighting || place !== shown.place) showPosition(find, sighting);
  shown = { ids, place, sighting: sighting.id };
}

// The reviewer's own are in the buttons and the note field.
function showOpinions(find) {
  const others = find?.opinions.filter(({ by }) => by !== state.me) ?? [];
  const holder = find?.needsReview && holderOf(find);
  show("#standing", find?.is_disputed ? "Disputed. It stays in the reports." : holder && `${holder} has this one in hand.`);
  const line = ({ by, verdict, note }) =>
    element(
      "li",
      { "data-verdict": verdict ?? "unreviewed" },
      element("b", {}, element("bdi", {}, by), verdict ? `: ${VERDICTS[verdict]}` : ":"),
      element("p", { dir: "auto" }, note),
    );
  const said = JSON.stringify(others);
  if (said !== $("#opinions").dataset.said) $("#opinions").replaceChildren(...others.map(line));
  $("#opinions").dataset.said = said;
}

async function showSightings(find) {
  const buttons = find.isUnsaved ? [] : find.sightings.map(thumbnail);
  $("#sightings").replaceChildren(...buttons);
  if (!buttons.length || !find.sightings.some(({ photo }) => photo.has_twins)) return;
  const [sighting] = find.sightings;
  for (const { key, sensor } of await get("api/twins", { id: sighting.id }).catch(() => [])) {
    const href = twinUrl(sighting, key);
    const attributes = { class: "button", href, target: "_blank", title: `The same place in the ${sensor} photo` };
    const picture = element("img", { src: href, alt: "", onerror: () => link.remove() }); // the card has gone
    const link = element("a", attributes, picture, element("span", {}, sensor));
    buttons[0].parentNode?.append(link); // if the selection has moved on, the buttons have no parent
  }
}

function thumbnail(sighting) {
  const picture = element("img", { src: cropUrl(sighting), alt: "", loading: "lazy" });
  const caption = sighting.score === null ? "marked" : sighting.score.toFixed(2);
  return element("button", { title: photoName(sighting.photo) }, picture, caption);
}

async function showPosition(find, sighting) {
  const place = find.lat === null && !find.isUnsaved && !sighting.photo.is_window ? sighting.photo : find;
  let title = `Position: within ${Math.ceil(find.error_m)} m, 9 times in 10`;
  $("#if-level").hidden = find.lat === null || Boolean(find.on_terrain) || sighting.photo.is_window;
  if (find.isUnsaved) {
    title = "No position until the mark is saved.";
  } else if (find.lat === null) {
    title = `No position: ${find.no_position ?? "the photo does not say where it was taken"}.`;
    if (place.lat !== null) title += " The AIRCRAFT was at:";
  }
  $("#position-title").textContent = title;
  // A new list each time, so that a slow answer cannot put one find's coordinates under another.
  const list = element("div", {});
  $("#coordinates").replaceChildren(list);
  if (place.lat === null) return;
  list.append(copyButton(["DD", `${place.lat.toFixed(6)}, ${place.lon.toFixed(6)}`]));
  const formats = await get("api/coordinates", { lat: place.lat, lon: place.lon }).catch(() => undefined);
  if (formats) list.replaceChildren(...Object.entries(formats).map(copyButton));
}

function copyButton([format, text]) {
  const name = element("span", {}, format.toUpperCase());
  return element("button", { title: "Copy", onclick: () => copy(text) }, name, element("b", {}, text));
}
