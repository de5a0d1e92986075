// The note field. A note belongs to the find that was selected when it was begun, whatever happens meanwhile.

import { $, toast } from "./dom.js";
import { sightingWithId } from "./mission.js";
import { onRender, viewer } from "./render.js";
import { isDealing, selected } from "./selection.js";
import { state } from "./state.js";
import { send } from "./sync.js";
import { inTurn, isBusy } from "./turns.js";

const PROMPT = matchMedia("(hover: none)").matches ? "Note" : "Note (T). Enter saves, Esc cancels";

const field = $("#note");
let draft; // while the field has the focus

const ownNote = (find) => find?.opinions.find(({ by }) => by === state.me)?.note ?? "";

onRender.push(() => {
  const find = selected()?.find;
  if (!draft) field.value = ownNote(find);
  field.placeholder = find ? PROMPT : "Mark a person, to add a note";
  fit();
});

export const endNote = () => field.blur();

function fit() {
  field.style.height = "";
  if (field.value) field.style.height = `${field.scrollHeight + 2}px`;
}

// The field takes the focus even with nothing selected: what is typed next must never act as shortcuts.
field.onfocus = () => {
  if (draft) return; // the window is back from behind another
  const own = (draft = {});
  const isEarly = isBusy();
  if (isEarly) field.value = "";
  const begin = () => {
    const find = isDealing() ? undefined : selected()?.find;
    [own.sighting, own.before] = [find && selected().id, ownNote(find)];
    const joined = (text) => [own.before, text].filter(Boolean).join(" ");
    if (isEarly && draft === own) field.value = joined(field.value);
    else if (isEarly) own.text &&= joined(own.text);
    if (isEarly && own.text === "") own.text = own.before;
  };
  inTurn(begin, { mustRun: true });
};

function finish(isKept) {
  const own = draft;
  if (!own) return;
  [own.text, draft] = [field.value.trim(), undefined];
  inTurn(() => isKept && save(own), { mustRun: true });
}

function save({ sighting, before, text }) {
  const find = sightingWithId(sighting)?.find;
  if (text === before) return;
  if (!find) return toast(`The note “${text}” was NOT saved: no find is selected`);
  const sightings = find.sightings.map(({ id }) => id);
  send({ kind: "note", sightings, note: text, about: { number: find.number } });
}

field.oninput = fit;
field.onblur = () => document.activeElement !== field && finish(true);
field.onkeydown = (event) => {
  event.stopPropagation();
  // Safari ends a composition before the Enter that ends it, and marks that key with 229.
  if (event.isComposing || event.keyCode === 229 || !["Enter", "Escape"].includes(event.key) || event.shiftKey) return;
  event.preventDefault();
  finish(event.key === "Enter");
  field.blur();
};
// Someone who drags the photo for a better look goes on typing, and those letters must not become verdicts.
const isPanning = ({ target, pointerType }) => target === viewer.canvas && pointerType === "mouse";
viewer.canvas.onmousedown = (event) => draft && event.preventDefault();
// Before any click acts, and before the page goes.
document.addEventListener("pointerdown", (event) => event.target !== field && !isPanning(event) && field.blur(), true);
window.addEventListener("pagehide", () => finish(true));
