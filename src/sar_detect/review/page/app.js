// Which key and button gives which command.

import * as commands from "./commands.js";
import { $ } from "./dom.js";
import { showExports } from "./export.js";
import { onKeys, onSingleClick } from "./keys.js";
import "./live.js";
import { findNow, firstToSee, mission, sightingWithId } from "./mission.js";
import { endNote } from "./note.js";
import { findGrid, photoGrid, viewer } from "./render.js";
import { choose, move, select, selectPhoto } from "./selection.js";
import { showLookAlikes } from "./sheet.js";
import { state } from "./state.js";
import { askAgain, follow } from "./sync.js";
import { askName, showSharing } from "./team.js";
import { inTurn } from "./turns.js";

const THRESHOLD_STEP = 0.05;

let thresholdTimer;

const turn =
  (command, traits) =>
  (...values) => {
    if (mission.id) inTurn(() => command(...values), traits);
  };

const afterNote =
  (command) =>
  (...values) => {
    endNote();
    command(...values);
  };

const setThreshold = turn((threshold) => {
  choose({ threshold: Math.min(Math.max(Math.round(threshold * 100) / 100, 0), 1), hasOwnThreshold: true });
  clearTimeout(thresholdTimer); // a lower one has the server read the folder again, so wait for the slider to rest
  thresholdTimer = setTimeout(() => askAgain({ forMission: true }), 200);
});
const judge = (verdict) => turn(() => commands.judge(verdict), { isVerdict: true });
const arrow = (columns, rows) => turn(() => move(columns, rows, findGrid.columns));
const chooser = (choices) => turn(() => choose(choices));
const [split, join, undo, nextPart, toggleLooked] = ["split", "join", "undo", "nextPart", "toggleLooked"].map((name) =>
  turn(commands[name]),
);
const lookAlikes = turn(() => void showLookAlikes());
const toggleZoom = () => viewer.zoom(!viewer.isWhole);
const toggleMarking = () => viewer.setMarking(!viewer.isMarking);
const showHelp = () => $("#help-dialog").showModal();

onKeys({
  repeating: {
    arrowleft: arrow(-1, 0),
    arrowright: arrow(1, 0),
    arrowup: arrow(0, -1),
    arrowdown: arrow(0, 1),
    "[": () => setThreshold(state.threshold - THRESHOLD_STEP),
    "]": () => setThreshold(state.threshold + THRESHOLD_STEP),
  },
  single: {
    p: judge("person"),
    c: judge("clue"),
    u: judge("unsure"),
    n: judge("not"),
    t: () => $("#note").focus(),
    a: lookAlikes,
    s: turn(commands.nextSighting),
    x: split,
    j: join,
    l: toggleLooked,
    " ": nextPart,
    z: toggleZoom,
    m: toggleMarking,
    escape: () => viewer.setMarking(false),
    backspace: undo,
    undo,
    1: chooser({ view: "finds" }),
    2: chooser({ view: "photos" }),
    3: chooser({ view: "map" }),
    "?": showHelp,
  },
});

for (const button of $("#verdicts").children) onSingleClick(button, judge(button.dataset.verdict));
for (const [id, command] of Object.entries({ split, join, undo, looked: toggleLooked, step: nextPart }))
  onSingleClick($(`#${id}`), command);
for (const button of $("#views").children) button.onclick = chooser({ view: button.dataset.view });
for (const [bar, setting] of Object.entries({ "#find-filters": "findFilter", "#photo-filters": "photoFilter" })) {
  $(bar).onclick = ({ target }) => {
    const filter = target.closest("button")?.dataset.verdict;
    if (filter) chooser({ [setting]: filter })();
  };
}
findGrid.onSelect = turn((find) => select(firstToSee(findNow(find))));
photoGrid.onSelect = turn(selectPhoto);
viewer.onSelect = afterNote(turn(({ id }) => select(sightingWithId(id))));
viewer.onMark = afterNote(turn(commands.mark, { mustRun: true }));
$("#threshold").oninput = (event) => setThreshold(event.target.valueAsNumber);
$("#unsearched").onclick = chooser({ view: "photos", photoFilter: "faulty" });
$("#alike").onclick = lookAlikes;
$("#zoom").onclick = toggleZoom;
$("#mark").onclick = toggleMarking;
$("#help").onclick = showHelp;
$("#export").onclick = showExports;
$("#share").onclick = showSharing;
$("#me").onclick = askName;

follow();
if (location.hash === "#export") {
  history.replaceState(null, "", location.pathname);
  showExports();
}
