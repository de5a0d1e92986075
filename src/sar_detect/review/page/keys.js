// Turns keys and clicks into commands, once each: a held key or a double click must not judge finds unseen.

import { $ } from "./dom.js";

const BY_PLACE = { BracketLeft: "[", BracketRight: "]", Slash: "?" };
const DOUBLE_TAP_MS = 350;

// A key that types nothing Latin, as on a Cyrillic, Arabic, Thai or Korean keyboard, counts as the one in its place.
// So does a digit's key, which on a French keyboard needs Shift.
function keyOf({ key, code }) {
  const place = BY_PLACE[code] ?? code.match(/^(?:Key|Digit)(.)$/)?.[1];
  const isLatin = /^[\p{sc=Latin}\x20-\x7e]$/u.test(key) && !/^Digit[123]$/.test(code);
  return (isLatin || !place ? key : place).toLowerCase();
}

// `repeating` and `single` give the command for each key. Ctrl+Z is "undo".
export function onKeys({ repeating, single }) {
  document.onkeydown = (event) => {
    if (event.repeat && ["Enter", " "].includes(event.key) && event.target.matches("button")) event.preventDefault();
    if ($("dialog[open]")) return;
    const key = keyOf(event);
    if (key === " ") event.target.blur(); // or it would also press the button last clicked
    const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(key); // those need AltGr
    const command = isShortcut ? key === "z" && !event.shiftKey && single.undo : (repeating[key] ?? single[key]);
    if (!command) return;
    event.preventDefault();
    if (!event.repeat || key in repeating) command();
  };
}

let tappedAt = -Infinity;
let isDoubleTap = false;
document.addEventListener(
  "pointerdown",
  (event) => {
    isDoubleTap = event.pointerType !== "mouse" && event.timeStamp - tappedAt < DOUBLE_TAP_MS;
    tappedAt = event.timeStamp;
  },
  true,
);

// A click's `detail` counts a run of them, and is 0 from the keyboard. Not every browser counts taps.
export function onSingleClick(button, command) {
  button.onclick = (event) => {
    if (event.detail > 1 || (event.detail && isDoubleTap)) return;
    if (event.detail) button.blur(); // or a stray Enter would press it again
    command();
  };
}
