// The banner that says when something is not saved.

import { $, count, show } from "./dom.js";
import { unsent } from "./outbox.js";

const troubles = new Map(); // by their source; each lasts until that source clears it
const refusals = []; // these stay until dismissed: a later success does not bring them back

export const isInTrouble = () => troubles.has("link") || troubles.has("saving");

export function setTrouble(source, text) {
  if (text) troubles.set(source, text);
  else troubles.delete(source);
  showAlarm();
}

export function addRefusal(what, why) {
  refusals.push(`NOT SAVED: ${what}. ${why}`);
  showAlarm();
}

export function showAlarm() {
  const waiting = isInTrouble() && unsent().length;
  const parts = [
    waiting && `${count(waiting, "change")} NOT SAVED yet.`,
    ...new Set(troubles.values()),
    isInTrouble() && "Keep this page open: what you do is kept here, and sent as soon as it can be.",
    ...refusals,
    refusals.length && "(Click to dismiss.)",
  ];
  show("#alarm", parts.filter(Boolean).join(" "));
  $("#alarm").classList.toggle("grave", Boolean(waiting || refusals.length));
}

$("#alarm").onclick = () => {
  refusals.length = 0;
  showAlarm();
};
