// What stands over the map: its figures, its notes, and the switches of its layers.

import { $, count, element } from "./dom.js";

const hectares = (area_m2) => `${(area_m2 / 1e4).toFixed(area_m2 < 1e5 ? 2 : 0)} ha`;
// Rounded down, so that an area with a gap never reads 100%.
const amount = ({ share, scanned_m2 }) =>
  share === null ? hectares(scanned_m2) : `${Math.floor(share * 100)}% of the search area`;
const SYMBOLS = { scanned: "Scanned", gap: "Not scanned", camera: "Photo", fault: "Not fully searched" };

export class MapPanel {
  hidden = new Set(); // the ids of layers that are switched off
  #figure = "Working out the ground scanned…";
  #listed;

  constructor({ onSwitch, onZoom, onGoTo }) {
    Object.assign(this, { onSwitch, onGoTo });
    const button = (label, text, onclick) =>
      element("button", { title: label, "aria-label": label, onclick }, text);
    $("#map").replaceChildren(
      element("canvas", { "aria-label": "Map of the finds and the ground scanned" }),
      element(
        "details",
        { id: "coverage", class: "overlay", open: "" },
        element("summary", {}, element("strong", { id: "coverage-figure" })),
        element("div", { id: "map-notes" }),
        element("span", { id: "map-state" }),
        element(
          "a",
          { id: "gaps", href: "export/gaps", download: "", hidden: "" },
          "Download the gaps to fly again",
        ),
      ),
      element(
        "div",
        { id: "map-zoom" },
        button("Zoom in", "+", () => onZoom(2)),
        button("Zoom out", "−", () => onZoom(0.5)),
        button("Show the whole search", "⌂", () => onGoTo(0)),
      ),
      element("div", { id: "legend", class: "overlay" }),
    );
  }

  setGround(ground) {
    const { unmapped, on_level, area_warning, gaps, sensors, regions, layers } = ground;
    this.#figure = `${amount(ground)} scanned${unmapped ? `; ${count(unmapped, "picture")} not on the map` : ""}`;
    const notes = [
      sensors.map((sensor) => `By the ${sensor.name} camera: ${amount(sensor)}.`).join(" "),
      "Scanned is not clear: trees, shadow and the detector's misses can all hide a person.",
      on_level && "Drawn for level ground. In hills, outlines and circles can be far off.",
    ].filter(Boolean);
    const elsewhere = regions.slice(1, 4).map(({ text }) => text);
    const switches = [
      ...layers,
      ...(sensors.length > 1 ? [{ id: "thermal", name: "Scanned, thermal" }] : []),
    ];
    $("#gaps").hidden = !gaps.length;
    // A search that is running must not replace a button while it is being pressed.
    const listed = JSON.stringify([notes, area_warning, elsewhere, switches.map(({ name }) => name)]);
    if (listed === this.#listed) return;
    this.#listed = listed;
    $("#map-notes").replaceChildren(
      ...(area_warning ? [element("strong", { id: "area-warning" }, area_warning)] : []),
      ...notes.map((note) => element("span", {}, note)),
      ...elsewhere.map((text, at) =>
        element("button", { onclick: () => this.onGoTo(at + 1) }, `Elsewhere: ${text}`),
      ),
    );
    $("#legend").replaceChildren(
      ...Object.entries(SYMBOLS).map(([kind, name]) => element("span", { class: `symbol ${kind}` }, name)),
      ...switches.map((layer) => this.#switch(layer)),
    );
  }

  setUnplaced(finds) {
    $("#coverage-figure").textContent =
      this.#figure + (finds ? `; ${count(finds, "find")} without a position` : "");
  }

  setState(text) {
    $("#map-state").textContent = text;
  }

  #switch({ id, name, credit }) {
    const onchange = ({ target }) => {
      this.hidden[target.checked ? "delete" : "add"](id);
      target.blur(); // the keys are for verdicts
      this.onSwitch();
    };
    const box = Object.assign(element("input", { type: "checkbox", onchange }), {
      checked: !this.hidden.has(id),
    });
    return element("label", { class: id }, box, name, ...(credit ? [element("small", {}, credit)] : []));
  }
}
