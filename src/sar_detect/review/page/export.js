// Downloads of reports, each with the server's notes on what the file leaves out.

import { getExport } from "./api.js";
import { $, element } from "./dom.js";
import { state } from "./state.js";

const tell = (notes) => $("#export-notes").replaceChildren(...notes.map((note) => element("li", {}, note)));

async function download(event) {
  event.preventDefault();
  tell(["Writing…"]);
  try {
    const response = await getExport(event.currentTarget.pathname, state.threshold);
    const name = response.headers.get("File-Name");
    const href = URL.createObjectURL(await response.blob());
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000); // a browser may first ask where to save it
    tell([`Downloaded ${name}.`, ...JSON.parse(response.headers.get("Notes"))]);
  } catch (error) {
    tell([`Nothing was downloaded: ${error.message}`]);
  }
}

export function showExports() {
  tell([]);
  $("#export-dialog").showModal();
}

for (const link of document.querySelectorAll("#export-dialog a")) link.onclick = download;
