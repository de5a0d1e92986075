// A dialog that chooses a folder or a file on the server's computer.

import { get } from "./api.js";
import { $, count, element, show } from "./dom.js";

let task;
let folder; // as the server listed it
let file;
let requests = 0;

// `use(path)` may fail, and the dialog then stays open with the reason. Without a `folderLabel`, only a file will do.
export function pick({ title, suffixes = "", folderLabel, asksTakeoff = false, use }) {
  task = { suffixes, folderLabel, use };
  $("#picker-title").textContent = title;
  $("#takeoff-control").hidden = !asksTakeoff;
  $("#entries").replaceChildren();
  $("#pick").disabled = true;
  $("#picker").showModal();
  open(folder?.path).then((isThere) => isThere || open());
}

async function open(path = "") {
  const request = (requests += 1);
  try {
    const listed = await get("api/folder", { path, suffixes: task.suffixes });
    if (request !== requests) return true;
    folder = listed;
    // A file that is named by hand counts whatever its ending, or its whole folder would be taken in its place.
    file = listed.named === listed.path ? undefined : { path: listed.named };
    draw();
    return true;
  } catch (error) {
    show("#picker-problem", error.message);
  }
}

const button = (entry, attributes) => element("button", attributes, element("bdi", {}, entry.name));

function draw() {
  const toFolder = (entry) => button(entry, { onclick: ({ detail }) => detail < 2 && open(entry.path) });
  const toFile = (entry) =>
    button(entry, { class: "file", onclick: () => chooseFile(entry), ondblclick: () => finish(), "data-path": entry.path });
  const entries = [...folder.folders.map(toFolder), ...folder.files.map(toFile)].map((each) => element("li", {}, each));
  if (folder.unlisted) entries.push(element("li", { class: "quiet" }, `${folder.unlisted} more are not listed. Type the name above.`));
  $("#entries").replaceChildren(...entries);
  $("#entries").scrollTop = 0;
  $("#places").replaceChildren(...folder.places.map(toFolder));
  $("#path").value = folder.path;
  $("#up").disabled = !folder.parent;
  const holds = [[folder.photos, "photo"], [folder.videos, "video"], [folder.folders.length, "folder"]];
  const words = holds.filter(([many]) => many).map(([many, noun]) => count(many, noun));
  $("#holds").textContent = task.suffixes ? "" : words.join(", ") || "No photos or videos here";
  show("#picker-problem");
  chooseFile(file);
}

function chooseFile(entry) {
  file = entry;
  for (const each of $("#entries").querySelectorAll(".file")) each.setAttribute("aria-pressed", each.dataset.path === file?.path);
  const label = file ? `${task.suffixes ? "Add" : "Search"} ${file.path.split(/[\\/]/).at(-1)}` : task.folderLabel?.(folder);
  Object.assign($("#pick"), { textContent: label ?? "Add this file", disabled: !label });
}

async function finish() {
  // What has been typed counts, even without Enter.
  if ($("#path").value !== folder?.path && !(await open($("#path").value))) return;
  if ($("#pick").disabled) return;
  $("#pick").disabled = true;
  try {
    await task.use((file ?? folder).path);
    $("#picker").close();
  } catch (error) {
    show("#picker-problem", error.message);
    chooseFile(file);
  }
}

$("#pick").onclick = finish;
$("#path").oninput = () => ($("#pick").disabled = false);
$("#up").onclick = () => open(folder.parent);
$("#where").onsubmit = (event) => {
  event.preventDefault();
  open($("#path").value);
};
