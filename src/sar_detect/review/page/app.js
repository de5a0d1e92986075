// What keys and buttons do, and how the page keeps up with a search that is still running.

import * as api from "./api.js";
import { $, toast } from "./dom.js";
import { showExports } from "./export.js";
import { change, findGrid, plan, render, viewer } from "./render.js";
import {
  findsIn,
  firstToSee,
  looksOf,
  looksShown,
  needsReview,
  photosIn,
  setMission,
  sightingWithId,
  state,
} from "./state.js";

const POLL_MS = 2000;
const THRESHOLD_STEP = 0.05;
const VERDICT_KEYS = { p: "person", c: "clue", u: "unsure", n: "not" };

let planVersion;
// These stay on screen until dismissed: a later success does not bring a lost verdict back.
const unsaved = new Set();
let whyUnsaved;

function alarm(text) {
  const notSaved = unsaved.size && `NOT SAVED: ${[...unsaved].join(", ")}. ${whyUnsaved} (Click to dismiss.)`;
  const all = [notSaved, text].filter(Boolean).join(" ");
  Object.assign($("#alarm"), { textContent: all, hidden: !all });
}

function failedToSave(what, error) {
  unsaved.add(what);
  whyUnsaved = error.message;
  alarm("");
}

async function refresh() {
  let mission;
  do mission = await api.getMission(state.withWeak);
  while (api.isSaving()); // it would lack the verdicts given while it was on its way
  setMission(mission);
  render();
}

async function refreshPlan() {
  if (state.view !== "plan" || planVersion === state.mission.version.records) return;
  const version = state.mission.version.records;
  plan.setGround(await api.getPlan());
  planVersion = version;
}

async function poll() {
  const start = performance.now();
  try {
    const version = state.mission && (await api.getVersion());
    const isOld =
      !version || Object.keys(version).some((part) => version[part] !== state.mission.version[part]);
    if (isOld && !api.isSaving()) await refresh();
    await refreshPlan();
    alarm("");
  } catch (error) {
    alarm(error.message);
  }
  // Reading a long mission again and again must not take the processor from the search that is filling it.
  setTimeout(poll, Math.max(POLL_MS, 5 * (performance.now() - start)));
}

// The page moves on at once, and takes the verdict back if the disk refuses it.
function save(find, verdict, note) {
  const before = { verdict: find.verdict, note: find.note };
  const sightings = needsReview(find) ? looksShown(find).flat() : find.sightings;
  const isWhole = sightings.length === find.sightings.length;
  const wasJudged = sightings.map(({ judged }) => judged);
  for (const sighting of sightings) sighting.judged = verdict !== "unreviewed";
  Object.assign(find, { verdict: verdict === "not" && !isWhole ? find.verdict : verdict, note });
  state.mission.can_undo = true;
  const ids = sightings.map(({ id }) => id);
  api.postVerdict(ids, verdict === "unreviewed" ? null : verdict, note).then(
    (versions) => {
      // No need to fetch the mission again, unless another window has written too, or the find may part.
      const { version } = state.mission;
      if (isWhole && version.verdicts === versions.before) version.verdicts = versions.after;
      else refresh().catch((error) => alarm(error.message));
    },
    (error) => {
      Object.assign(find, before);
      sightings.forEach((sighting, index) => (sighting.judged = wasJudged[index]));
      state.mission.version.verdicts = undefined;
      failedToSave(`the verdict on #${find.rank}`, error);
      render();
    },
  );
}

function judge(verdict) {
  const find = state.sighting?.find;
  if (!find || state.view === "photos") return;
  const finds = findsIn(state.findFilter);
  const index = finds.indexOf(find);
  save(find, verdict, find.note);
  const next = [...finds.slice(index), ...finds.slice(0, index)].find(needsReview);
  if (!findsIn("unreviewed").length) toast("Every find above the threshold has a verdict");
  change({ sighting: firstToSee(next) ?? state.sighting });
}

async function split() {
  const { sighting } = state;
  const looks = sighting && state.view !== "photos" ? looksOf(sighting.find) : [];
  if (looks.length < 2) return;
  try {
    await api.postSplit(looks.find((look) => look.includes(sighting)).map(({ id }) => id));
  } catch (error) {
    return failedToSave(`the split of #${sighting.find.rank}`, error);
  }
  await refresh().catch((error) => alarm(error.message));
  toast("It is now a find of its own");
  change({ sighting: sightingWithId(sighting.id), findFilter: "all" });
}

function saveNote() {
  const find = state.sighting?.find;
  if (!find || $("#note").value === find.note) return;
  save(find, find.verdict, $("#note").value);
  render();
}

async function undo() {
  let undone;
  try {
    undone = await api.postUndo();
    state.withWeak ||= sightingWithId(undone.sightings[0])?.find.score < state.mission.min_score;
    await refresh();
  } catch (error) {
    return undone ? alarm(error.message) : failedToSave("the undo", error);
  }
  const sighting = sightingWithId(undone.sightings[0]);
  toast(undone.sightings.length ? "Undone" : "Nothing to undo");
  if (!sighting) return;
  const isListed = findsIn(state.findFilter).includes(sighting.find);
  change({
    sighting,
    view: state.view === "photos" ? "finds" : state.view,
    findFilter: isListed ? state.findFilter : "all",
    threshold: isListed ? state.threshold : Math.min(state.threshold, sighting.find.score),
  });
}

viewer.onMark = async (photo, box) => {
  let marked;
  try {
    marked = await api.postMark(photo.key, box);
    await refresh();
  } catch (error) {
    return marked ? alarm(error.message) : failedToSave(`the mark on ${photo.name}`, error);
  }
  toast("Marked as a person");
  change({ sighting: sightingWithId(marked.id), findFilter: "all" });
};

function move(columns, rows) {
  const step = (items, item, by) => items[Math.min(Math.max(items.indexOf(item) + by, 0), items.length - 1)];
  if (state.view === "photos")
    return change({ photo: step(photosIn(state.photoFilter), state.photo, columns + rows) });
  const find = step(findsIn(state.findFilter), state.sighting?.find, columns + rows * findGrid.columns);
  change({ sighting: firstToSee(find) });
}

function nextSighting() {
  const sightings = state.sighting?.find.sightings ?? [];
  change({ sighting: sightings[(sightings.indexOf(state.sighting) + 1) % sightings.length] });
}

function setThreshold(threshold) {
  change({ threshold: Math.min(Math.max(Math.round(threshold * 100) / 100, 0), 1) });
  if (state.withWeak || state.threshold >= state.mission.min_score) return;
  state.withWeak = true;
  state.mission.version.records = undefined; // so that the next poll asks again, should this fail
  refresh().catch((error) => alarm(error.message));
}

function showView(view) {
  change({ view });
  refreshPlan().catch((error) => alarm(error.message));
}

const nextPart = () => viewer.nextPart() || (state.view === "photos" ? move(1, 0) : viewer.zoom(true));
const toggleZoom = () => viewer.zoom(!viewer.isWhole);
const toggleMarking = () => viewer.setMarking(!viewer.isMarking);
const showHelp = () => $("#help-dialog").showModal();

const REPEATING_KEYS = {
  arrowleft: () => move(-1, 0),
  arrowright: () => move(1, 0),
  arrowup: () => move(0, -1),
  arrowdown: () => move(0, 1),
  "[": () => setThreshold(state.threshold - THRESHOLD_STEP),
  "]": () => setThreshold(state.threshold + THRESHOLD_STEP),
};
// A key held down must not reject finds that nobody has seen.
const SINGLE_KEYS = {
  ...Object.fromEntries(Object.entries(VERDICT_KEYS).map(([key, verdict]) => [key, () => judge(verdict)])),
  t: () => $("#note").focus(),
  s: nextSighting,
  x: split,
  " ": nextPart,
  z: toggleZoom,
  m: toggleMarking,
  escape: () => viewer.setMarking(false),
  backspace: undo,
  1: () => showView("finds"),
  2: () => showView("photos"),
  3: () => showView("plan"),
  "?": showHelp,
};

// On a Korean, Cyrillic or Greek keyboard, a key counts as the Latin letter in its place.
const keyOf = ({ key, code }) => (/^(?!\p{sc=Latin})\p{L}$/u.test(key) ? code.replace("Key", "") : key);

document.onkeydown = (event) => {
  const key = keyOf(event).toLowerCase();
  if (event.target === $("#note")) {
    if ((key === "enter" || key === "escape") && !event.isComposing) $("#note").blur();
    return;
  }
  if (!state.mission || $("dialog[open]")) return;
  if (key === " ") event.target.blur(); // or it would also press the button last clicked
  const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(key); // those need AltGr
  const action = isShortcut
    ? key === "z" && !event.shiftKey && undo
    : (REPEATING_KEYS[key] ?? SINGLE_KEYS[key]);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key in REPEATING_KEYS) action();
};

for (const button of $("#views").children) button.onclick = () => showView(button.dataset.view);
for (const button of document.querySelectorAll("#verdicts button"))
  button.onclick = () => judge(button.dataset.verdict);
$("#note").onblur = saveNote;
$("#threshold").oninput = (event) => setThreshold(event.target.valueAsNumber);
$("#unsearched").onclick = () => change({ view: "photos", photoFilter: "faulty" });
$("#split").onclick = split;
$("#undo").onclick = undo;
$("#step").onclick = nextPart;
$("#zoom").onclick = toggleZoom;
$("#mark").onclick = toggleMarking;
$("#help").onclick = showHelp;
$("#export").onclick = showExports;
$("#alarm").onclick = () => {
  unsaved.clear();
  alarm("");
};
// The note belongs to the find that was selected while it was typed, so it is saved before any click acts.
document.addEventListener("pointerdown", (event) => event.target !== $("#note") && $("#note").blur(), true);
window.onbeforeunload = (event) => {
  $("#note").blur();
  if (api.isSaving()) event.preventDefault();
};

poll();
