// The reviewer's name, and sharing the page with others.

import { get, post } from "./api.js";
import { $, copy, element, randomId, show } from "./dom.js";
import { mission } from "./mission.js";
import { state } from "./state.js";
import { lasting } from "./storage.js";

const NAMELESS = "Host";

export const device = lasting.get("device") ?? randomId();
lasting.set("device", device);

// A guest can do nothing without a name.
export async function settleName() {
  state.me = mission.is_guest ? lasting.get(`name ${mission.id}`) : mission.host;
  while (!state.me) await askName();
}

// Resolves when the dialog closes, to whether a name was given.
export function askName() {
  const [dialog, field] = [$("#name-dialog"), $("#own-name")];
  let known; // an earlier reviewer's name, which they have been asked about
  field.value = state.me === NAMELESS ? "" : (state.me ?? "");
  $("#name-cancel").hidden = !state.me;
  show("#name-problem");
  $("#name-dialog form").onsubmit = async (event) => {
    event.preventDefault();
    try {
      const answer = await post("api/name", { name: field.value, device, is_returning: field.value === known });
      known = field.value;
      if (answer.is_known)
        return show("#name-problem", `${answer.name} has reviewed here before. If that is you, press OK again.`);
      state.me = answer.name;
      if (mission.is_guest) lasting.set(`name ${mission.id}`, state.me);
      dialog.close("named");
    } catch (error) {
      show("#name-problem", error.message);
    }
  };
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "named")));
}

export async function showSharing() {
  if (state.me === NAMELESS && !(await askName())) return;
  await showLinks(get("api/share"));
  $("#share-dialog").showModal();
}

async function showLinks(request) {
  try {
    const { links } = await request;
    show("#share-problem");
    $("#share-on").hidden = $("#share-stop").hidden = !links.length;
    $("#share-off").hidden = $("#share-start").hidden = links.length > 0;
    const options = links.map((link, index) => element("option", { value: index }, new URL(link).hostname));
    $("#share-network select").replaceChildren(...options);
    $("#share-network").hidden = links.length < 2;
    const showLink = (index) => {
      $("#share-code").src = `share/${index}.svg?${randomId()}`;
      Object.assign($("#share-link"), { textContent: links[index], onclick: () => copy(links[index]) });
    };
    $("#share-network select").onchange = (event) => showLink(event.target.value);
    if (links.length) showLink(0);
  } catch (error) {
    show("#share-problem", error.message);
  }
}

$("#name-cancel").onclick = () => $("#name-dialog").close();
$("#share-start").onclick = () => showLinks(post("api/share", { on: true }));
$("#share-stop").onclick = () => showLinks(post("api/share", { on: false }));
