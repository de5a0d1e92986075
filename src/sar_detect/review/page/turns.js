// The reviewer's commands take turns, so that one given just after a split or an undo acts on its result.

import { toast } from "./dom.js";
import { render, revealSelection } from "./render.js";
import { askAgain } from "./sync.js";

const LONGEST_WAIT_MS = 5000;

let waiting; // the commands behind the one that is waiting for the server

export const isBusy = () => Boolean(waiting);

// A command that needs the server gives a promise of what to do with its answer.
// Of those that must wait, `isVerdict` ones are cut to the first, since a second would judge a find unseen.
// If no answer comes, only those that `mustRun` do.
export function inTurn(command, traits = {}) {
  if (waiting) {
    if (!(traits.isVerdict && waiting.some(([, { isVerdict }]) => isVerdict))) waiting.push([command, traits]);
    return;
  }
  const answer = command();
  show();
  if (answer instanceof Promise) waitFor(answer);
}

async function waitFor(answer) {
  waiting = [];
  const finish = await Promise.race([answer, new Promise((resolve) => setTimeout(resolve, LONGEST_WAIT_MS))]);
  const rest = waiting.filter(([, { mustRun }]) => finish || mustRun);
  if (finish) finish();
  else if (rest.length < waiting.length) toast("That was not done, so the keys that you pressed after it were ignored");
  waiting = undefined;
  show();
  for (const [command, traits] of rest) inTurn(command, traits);
}

function show() {
  render();
  revealSelection();
  askAgain();
}
