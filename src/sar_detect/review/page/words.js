// What the page calls finds, photos and actions.

import { count } from "./dom.js";

export const VERDICTS = { person: "Person", clue: "Clue", unsure: "Unsure", not: "Not" };

// A weak candidate gets its number with its first verdict.
export const nameOf = (find) => (find.number ? `#${find.number}` : find.isUnsaved ? "New mark" : "Weak");

// With as many of its folders as tell it from its namesakes. Two cards in one reader share even those.
export function photoName(photo) {
  const end = ({ path }, depth) => path.slice(-depth).join("/");
  const every = photo.namesakes.filter(({ isGone }) => !isGone);
  const elsewhere = every.filter(({ source }) => source !== photo.source);
  let depth = 1;
  while (depth < photo.path.length && elsewhere.some((other) => end(other, depth) === end(photo, depth))) depth += 1;
  const here = every.filter(({ source }) => source === photo.source);
  const which = here.length > 1 && `(${here.indexOf(photo) + 1} of ${here.length})`;
  return [end(photo, depth), photo.part, which].filter(Boolean).join(" ");
}

export function describeAction({ kind, verdict, number, count: many, photo, looked }) {
  const name = number ? `#${number}` : "a find";
  return {
    verdict: `“${VERDICTS[verdict]}” on ${name}`,
    note: `the note on ${name}`,
    reject: `“Not” on ${count(many ?? 0, "look-alike")}`,
    split: `the split of ${name}`,
    join: `the joining of ${name}`,
    mark: number ? `the mark ${name}` : `the mark on ${photo}`,
    look: `“${looked ? "Looked" : "Not looked"} through” on ${photo}`,
    undo: "the undo",
  }[kind];
}
