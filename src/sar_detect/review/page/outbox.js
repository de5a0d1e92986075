// What the reviewer has done and the server has not yet confirmed. It outlasts a reload, and a restart of either.

import { randomId } from "./dom.js";
import { lasting } from "./storage.js";

let prefix;
let lastTime = 0;
let actions = []; // each has a `kind`, which names its route, and the fields that the route takes

// Each action has an entry of its own, so that two tabs cannot overwrite each other's.
export function open(searchId) {
  prefix = `outbox ${searchId} `;
  const keys = lasting.keys().filter((key) => key.startsWith(prefix));
  actions = keys.sort().map(lasting.get).filter(Boolean);
}

export function add(fields) {
  lastTime = Math.max(Date.now(), lastTime + 1);
  const id = randomId();
  const action = { ...fields, id, entry: `${prefix}${lastTime} ${id}` };
  lasting.set(action.entry, action);
  actions.push(action);
  return action;
}

export const unsent = () => actions.filter(({ outcome }) => !outcome);

// `outcome` is the server's answer, or `{refusal}`.
export function close(action, outcome) {
  action.outcome = outcome;
  lasting.remove(action.entry);
}

// Call it once the page has the mission as it was after these were saved.
export const forget = (settled) => (actions = actions.filter((action) => !settled.includes(action)));
export const closed = () => actions.filter(({ outcome }) => outcome);

// Those that the page must show on top of what the server last said.
export function standing() {
  const undone = new Set(actions.map(({ of }) => of));
  return actions.filter(({ id, kind, outcome }) => kind !== "undo" && !undone.has(id) && !outcome?.refusal);
}
