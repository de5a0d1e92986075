// Downloads of reports, each with the server's notes on what the file leaves out.

import { getExport } from "./api.js";
import { $, element } from "./dom.js";
import { state } from "./state.js";
import { allSaved } from "./sync.js";

const tell = (notes) => $("#export-notes").replaceChildren(...notes.map((note) => element("li", {}, note)));

async function download(event) {
  event.preventDefault();
  const { pathname } = event.currentTarget;
  tell(["Writing…"]);
  try {
    if (!(await allSaved())) throw new Error("it would lack your changes that are not saved yet.");
    const response = await getExport(pathname, state.threshold);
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
