// One loop talks to the server: it sends the outbox, fetches the news and renews the reviewer's hand, in that order.

import { addRefusal, isInTrouble, setTrouble, showAlarm } from "./alarm.js";
import * as api from "./api.js";
import { mission, takeAnswers } from "./mission.js";
import * as outbox from "./outbox.js";
import { render, revealSelection } from "./render.js";
import { deal, isDealing, keepSelection, recall, selectedInFinds, wanted } from "./selection.js";
import { state } from "./state.js";
import { device, settleName } from "./team.js";
import { describeAction } from "./words.js";

const REST_MS = 80; // a live search has news all the time, and must keep most of the processor
const RETRY_MS = 1000;
const SILENCE_MS = 2000; // the server answers even "no news" in under a second
const IDLE_MS = 120_000; // someone who has walked away must not hold the likeliest finds

const parts = []; // of a mission that is being sent afresh
let hasNews = true;
let poll;
let woken;
let wake = () => {};
let touchedAt = performance.now();
let hasLoaded = false;

// Show an action at once, and have it saved.
export function send(fields) {
  const action = outbox.add({ ...fields, by: state.me });
  takeAnswers([]);
  showAlarm();
  wake();
  return action;
}

// Resolves to the server's answer, once the page shows its effect.
export const sendAndWait = (fields) => new Promise((resolve) => (send(fields).onSettled = resolve));

export async function allSaved() {
  while (outbox.unsent().length && !isInTrouble()) await pause(20);
  return !outbox.unsent().length;
}

export function askAgain({ forMission = false } = {}) {
  hasNews ||= forMission;
  if (forMission || state.team?.others.length || isDealing()) wake();
}

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function watched(request) {
  const timer = setTimeout(() => loseLink("sar-detect is not answering."), SILENCE_MS);
  try {
    const answer = await request;
    setTrouble("link");
    return answer;
  } finally {
    clearTimeout(timer);
  }
}

function loseLink(why) {
  setTrouble("link", why);
  if (!state.team) return;
  state.team.isStale = true;
  deal({ isLate: true });
  render();
}

async function sendOutbox() {
  for (let action; (action = outbox.unsent()[0]); hasNews = true) {
    try {
      outbox.close(action, await watched(api.post(`api/${action.kind}`, action)));
    } catch (error) {
      if (error.status >= 500) return setTrouble("saving", error.message); // such as a full disk
      if (error.status !== 400) throw error;
      outbox.close(action, { refusal: error.message });
      addRefusal(describeAction({ ...action, ...action.about }), error.message);
    }
  }
  setTrouble("saving");
}

async function fetchNews() {
  const isFirst = !mission.id;
  const closed = outbox.closed();
  const threshold = state.hasOwnThreshold && { min_score: state.threshold };
  const query = !isFirst && { since: (parts.at(-1) ?? mission).cursor, ...threshold };
  hasNews = false;
  const answer = await watched(api.get("api/mission", query)).catch((error) => {
    hasNews = true;
    throw error;
  });
  hasNews ||= answer.more;
  if (answer.afresh) parts.length = 0;
  parts.push(answer);
  if (answer.more && !isFirst && parts[0].afresh) return; // half a mission could lack the selection
  if (isFirst) outbox.open(answer.id);
  const answers = parts.splice(0);
  const settled = answer.more ? [] : closed;
  const before = selectedInFinds()?.find;
  outbox.forget(settled);
  takeAnswers(answers);
  if (isFirst) begin();
  if (!state.hasOwnThreshold) state.threshold = mission.min_score; // a search that is starting has none yet
  if (!mission.is_guest) state.me = mission.host;
  if (!isFirst) keepSelection(before, closed.some(({ onSettled }) => onSettled));
  render();
  if (!hasLoaded) revealSelection();
  hasLoaded ||= !answer.more;
  for (const action of settled) action.onSettled?.(action.outcome);
}

function begin() {
  api.keepTo(mission.id);
  hasNews = recall() || hasNews || outbox.unsent().length > 0;
  settleName().then(() => wake());
}

async function renewHand() {
  const isAway = document.hidden || performance.now() - touchedAt > IDLE_MS;
  const seat = { by: state.me, device, wanted: isAway && !isDealing() ? [] : wanted() };
  const before = state.team;
  const team = await watched(api.post("api/seat", seat));
  if (before?.isStale) state.outages += 1;
  state.team = { ...team, isNew: !before || (before.isNew && !hasLoaded) };
  const wasDealing = isDealing();
  deal({ isLate: true });
  if (wasDealing || JSON.stringify(before) !== JSON.stringify(state.team)) render();
  if (wasDealing) revealSelection();
  // The hand was asked for from further back, or others took those finds first.
  if (isDealing() && String(wanted()) !== String(seat.wanted)) wake();
}

async function waitForNews() {
  poll ??= watched(api.get("api/wait", { since: mission.cursor }))
    .then((answer) => (hasNews ||= answer.has_news))
    .finally(() => (poll = undefined));
  await Promise.race([Promise.all([poll, pause(REST_MS)]), woken]);
}

export async function follow() {
  for (;;) {
    woken = new Promise((resolve) => (wake = resolve));
    try {
      await sendOutbox();
      if (hasNews) await fetchNews();
      if (state.me) await renewHand();
      if (!hasNews) await waitForNews();
    } catch (error) {
      loseLink(error.message);
      await pause(RETRY_MS);
    }
  }
}

for (const kind of ["keydown", "pointerdown", "wheel"])
  document.addEventListener(kind, () => (touchedAt = performance.now()), { capture: true, passive: true });
window.addEventListener("beforeunload", (event) => isInTrouble() && outbox.unsent().length && event.preventDefault());
