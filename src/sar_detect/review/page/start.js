// The start screen: the list of searches, or one search with its progress.

import { get, post } from "./api.js";
import { $, count, element, show } from "./dom.js";
import { pick } from "./picker.js";

const REFRESH_MS = 1000;
const LEAST_TIMED_FILES = 10;

let drawn; // what the screen was last drawn from
let timer;
let isRunning = false;
let timed; // the progress when it was first seen, for the time left

const searchId = () => location.hash.slice(1);
const showOnly = (id) => document.querySelectorAll("main").forEach((main) => (main.hidden = main.id !== id));

async function refresh() {
  clearTimeout(timer);
  const id = searchId();
  try {
    const answer = await get(id ? `api/searches/${encodeURIComponent(id)}` : "api/start");
    if (id !== searchId() || !$("#ended").hidden) return;
    if (drawn !== (drawn = JSON.stringify(answer))) (id ? drawSearch : drawHome)(answer, id);
    showOnly(id ? "search" : "home");
    show("#alarm");
  } catch (error) {
    if (!$("#ended").hidden) return;
    show("#alarm", error.status ? error.message : `${error.message} Start it again, and this page will go on.`);
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, REFRESH_MS);
}

async function begin(path) {
  location.hash = (await post("api/searches", { path })).id;
}

function drawHome({ searches, cards, home }) {
  const cardButton = ({ name, path }) => {
    const onclick = async ({ currentTarget: button }) => {
      button.disabled = true;
      await begin(path).catch((error) => alert(error.message));
      button.disabled = false;
    };
    return element("button", { class: "large main", onclick }, `Search the card ${name}`);
  };
  const line = ({ id, name, changed_s, is_running, is_unfinished }) => {
    const when = new Date(1000 * changed_s).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    const [kind, text] = is_running ? ["", "Searching…"] : is_unfinished ? ["problem", "Not finished"] : ["quiet", when];
    return element("li", {}, element("a", { href: `#${id}` }, element("bdi", {}, name), element("span", { class: kind }, text)));
  };
  isRunning = searches.some(({ is_running }) => is_running);
  document.title = "sar-detect";
  $("#cards").replaceChildren(...cards.map(cardButton));
  $("#choose").classList.toggle("main", !cards.length);
  $("#searches").replaceChildren(...searches.map(line));
  $("#home-folder").textContent = home;
}

function drawSearch(search, id) {
  const { name, files, left, pictures, faulty, shortfalls, steps, problem, is_running, is_unfinished } = search;
  const done = files - left;
  isRunning = is_running;
  document.title = `${name} · sar-detect`;
  $("#name").textContent = name;
  const ending = pictures ? "Finished" : "Nothing has been searched";
  $("#status").textContent = is_running ? `${steps[0]}…` : is_unfinished ? "Stopped: NOT FINISHED" : ending;
  if (is_running && !left) $("#progress").removeAttribute("value");
  else $("#progress").value = files ? done / files : Number(!is_unfinished && pictures > 0);
  $("#counts").textContent = files ? `${done.toLocaleString("en")} of ${count(files, "file")} done${timeLeft(id, search)}` : "";
  show("#next", steps.length > is_running && `Still to do: ${steps.slice(Number(is_running)).join("; ")}`);
  const unsearched = faulty ? [`${count(faulty, "picture")} not fully searched. Review lists which, and why.`] : [];
  show("#faulty", [...unsearched, ...shortfalls].join(" "));
  show("#problem", problem && problem[0].toUpperCase() + problem.slice(1));
  $("#camera-row").hidden = !search.needs_camera;
  $("#stop").hidden = !is_running;
  $("#resume").hidden = is_running || !is_unfinished;
  $("#skip").hidden = is_running || !problem || !steps.length;
  Object.assign($("#review"), { href: `search/${id}/`, textContent: is_running ? "Review while it runs" : "Review the finds" });
  $("#export").href = `search/${id}/#export`;
  $("#folder").textContent = search.folder;
  for (const kind of ["area", "colours", "dem", "maps", "cards"]) {
    const added = [search[kind] ?? []].flat().join(", ");
    $(`#has-${kind}`).textContent = added && `✓ ${added}`;
  }
}

function timeLeft(id, { is_running, left }) {
  if (!is_running || timed?.id !== id || left > timed.left) timed = undefined;
  if (!is_running || !left) return "";
  timed ??= { id, left, at: performance.now() };
  if (timed.left - left < LEAST_TIMED_FILES) return "";
  return `; about ${count(Math.ceil((left * (performance.now() - timed.at)) / (timed.left - left) / 60_000), "minute")} left`;
}

async function tell(deed, choice) {
  await post(`api/searches/${searchId()}/${deed}`, choice);
  refresh();
}

function takeoff() {
  const text = $("#takeoff").value.replaceAll("−", "-").trim();
  const match = text.match(/^(-?\d+\.\d+)\s*[,;\s]\s*(-?\d+\.\d+)$/);
  if (text && !match) throw new Error("Give the take-off in decimal degrees, as in 46.8419, -91.9943, or leave it empty.");
  return match && [Number(match[1]), Number(match[2])];
}

async function chooseColour() {
  const failed = (error) => show("#colour-problem", error.message);
  const swatch = ([colour, shade]) => {
    const dot = element("i", {});
    if (shade) dot.style.background = shade;
    const onclick = () => tell("colour", { colour }).then(() => $("#colours").close(), failed);
    return element("button", { onclick }, dot, colour);
  };
  show("#colour-problem");
  $("#colours").showModal();
  await get("api/colours").then((colours) => $("#swatches").replaceChildren(...Object.entries(colours).map(swatch)), failed);
}

const PICKS = {
  choose: {
    title: "Choose the folder with the photos or videos",
    folderLabel: ({ is_search }) => (is_search ? "Open this search" : "Search this folder"),
    use: begin,
  },
  "add-card": { title: "Choose a card or folder", folderLabel: () => "Search this folder", use: (path) => tell("card", { path }) },
  "add-area": { title: "Choose the search area", suffixes: ".geojson .json .kml .kmz .gpx", use: (path) => tell("area", { path }) },
  "add-map": { title: "Choose a map", suffixes: ".mbtiles .tif .tiff", use: (path) => tell("map", { path }) },
  "add-dem": {
    title: "Choose an elevation model, or a folder of its tiles",
    suffixes: ".tif .tiff",
    folderLabel: ({ files }) => (files.length ? "Add all of these" : undefined),
    asksTakeoff: true,
    use: (path) => tell("dem", { path, takeoff: takeoff() }),
  },
};

for (const [id, task] of Object.entries(PICKS)) $(`#${id}`).onclick = () => pick(task);
for (const deed of ["stop", "resume", "skip"])
  $(`#${deed}`).onclick = ({ detail }) => detail < 2 && tell(deed).catch((error) => alert(error.message));
$("#add-colour").onclick = chooseColour;
$("#add-camera").onclick = () => $("#camera").showModal();
$("#camera-cancel").onclick = () => $("#camera").close();
$("#camera form").onsubmit = async (event) => {
  event.preventDefault();
  const given = [...new FormData(event.target)].filter(([, text]) => text);
  try {
    await tell("camera", { camera: Object.fromEntries(given.map(([name, text]) => [name, Number(text)])) });
    show("#camera-problem");
    $("#camera").close();
  } catch (error) {
    show("#camera-problem", error.message);
  }
};
$("#quit").onclick = async () => {
  if (!confirm(isRunning ? "Stop the search, and quit? You can resume it later." : "Quit sar-detect? Reviewing stops too.")) return;
  await post("api/quit").catch(() => {}); // it may end before its answer is out
  showOnly("ended");
  show("#alarm");
  $("#quit").hidden = true;
};
window.onhashchange = () => {
  drawn = undefined;
  refresh();
};
refresh();
