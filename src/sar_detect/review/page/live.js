// A live search's picture and state, with a sound for each alert. A folder of photos shows none of this.

import * as api from "./api.js";
import { $, count, element } from "./dom.js";

const IDLE_MS = 2000;
const SILENCE_MS = 3000; // the server answers in under a second
const ALERT_HZ = [880, 1175, 880, 1175];
const TROUBLE_HZ = [392, 262];
const LOST = "sar-detect is not answering, so this page cannot tell";

const state = element("p", { id: "live-state", role: "status" });
const detail = element("p", { id: "live-detail" });
const news = element("button", { id: "live-news", hidden: "", title: "Dismiss", onclick: () => showNews(0) });
const sound = element("button", { id: "live-sound", onclick: toggleSound });
const size = element("button", { id: "live-size", onclick: () => setLarge(!panel.classList.contains("large")) });
const picture = element("img", { alt: "The live picture, with its finds marked", hidden: "" });
const stale = element("p", { id: "live-stale", hidden: "" });
const panel = element(
  "aside",
  { id: "live", hidden: "" },
  element("div", { id: "live-picture" }, picture, stale),
  element("div", { id: "live-words" }, state, detail, element("div", {}, news, sound, size)),
);

let audio;
let isMuted = false;
let last; // the server's latest answer
let wasLive = false;
let unseenAlerts = 0;
let loadingSince = Infinity;
let shown;

const canSound = () => audio?.state === "running" && !isMuted;

function toggleSound() {
  isMuted = sound.getAttribute("aria-pressed") === "true";
  allowSound().then(() => play(ALERT_HZ.slice(0, 2)));
}

// Browsers let a page sound only after a click or a key.
async function allowSound() {
  audio ??= Object.assign(new AudioContext(), { onstatechange: showSound });
  await audio.resume();
  showSound();
}

function showSound() {
  sound.textContent = canSound() ? "Sound is on" : "Sound is OFF: turn it on";
  sound.setAttribute("aria-pressed", canSound());
}

function play(pitches) {
  for (const [at, frequency] of canSound() ? pitches.entries() : []) {
    const [tone, start] = [new OscillatorNode(audio, { frequency, type: "triangle" }), audio.currentTime + 0.18 * at];
    tone.connect(new GainNode(audio, { gain: 0.5 })).connect(audio.destination);
    tone.start(start);
    tone.stop(start + 0.15);
  }
}

function setLarge(isLarge) {
  panel.classList.toggle("large", isLarge);
  size.textContent = isLarge ? "Smaller" : "Larger";
}

function showNews(alerts) {
  unseenAlerts = alerts;
  Object.assign(news, { textContent: count(alerts, "new alert"), hidden: !alerts });
}

function show(live) {
  const time = new Date(1000 * live.unix_s).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  const why = live.has_ended && [null, "stopped"].includes(live.trouble) ? "the live search has stopped" : live.trouble;
  const words = why ? `NOT SEARCHING: ${why}` : "Searching";
  if (state.textContent !== words) state.textContent = words; // or a screen reader would keep saying it
  const facts = live.is_over ? [`Last heard ${time}`] : [!why && `${count(Math.round(live.fps), "frame")} a second`, ...live.warnings];
  detail.textContent = [count(live.alerts, "alert"), ...facts].filter(Boolean).join(" · ");
  const age = live.stale_s === null ? "" : `: ${live.stale_s} s old`;
  const isSlow = performance.now() - loadingSince > SILENCE_MS;
  Object.assign(stale, { textContent: `NOT LIVE${age}`, hidden: !(why || age || isSlow) });
  panel.hidden = false;
  wasLive ||= !live.has_ended; // last week's flight is no trouble
  panel.classList.toggle("trouble", Boolean(why) && wasLive);
  panel.classList.toggle("over", live.is_over);
  if (last && live.alerts > last.alerts && !last.isStarting) {
    showNews(unseenAlerts + live.alerts - last.alerts);
    play(ALERT_HZ);
  } else if (why && last && !last.why) play(TROUBLE_HZ);
  // A search that is starting has not yet counted its folder's earlier alerts.
  last = { ...live, why, isStarting: live.trouble === "starting" };
}

async function load(version) {
  if (loadingSince < Infinity || !version || version === shown) return;
  loadingSince = performance.now();
  picture.src = `live.jpg?${version}`;
  await picture.decode().then(
    () => ([shown, picture.hidden] = [version, false]),
    () => (picture.hidden = true),
  );
  loadingSince = Infinity;
}

function showLost() {
  if (last && !last.is_over) show({ ...last, trouble: LOST, stale_s: null, warnings: [] });
}

async function followLive() {
  for (;;) {
    const timer = setTimeout(showLost, SILENCE_MS);
    const query = { after: last?.unix_s ?? "", ...(!document.hidden && { pictures: "" }) };
    const live = await api.get("api/live", query).catch(showLost);
    clearTimeout(timer);
    if (live) show(live);
    if (live && !live.is_over && !document.hidden) load(live.picture);
    if (!live || live.is_over) await new Promise((resolve) => setTimeout(resolve, IDLE_MS));
  }
}

$("main").before(panel);
for (const kind of ["keydown", "click"])
  document.addEventListener(kind, ({ target }) => !panel.hidden && target !== sound && !canSound() && allowSound());
setLarge(false);
showSound();
followLive();
