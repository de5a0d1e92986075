// The map: finds over the flight's own photos. Coordinates are Web Mercator's, in metres from an origin.

import { $, colour } from "./dom.js";
import { MapPanel } from "./map-panel.js";
import { Tiles } from "./map-tiles.js";
import { Surface } from "./surface.js";
import { nameOf } from "./words.js";

const EQUATOR_M = 40075016.686;
const MOST_SCALE = 60;
const MOST_LABELS = 60;
const CAMERA_SPACING_PX = 24; // closer than this on average, their dots would hide the photos
const DRAWING_ORDER = ["not", "unreviewed", "unsure", "clue", "person"];
const isConfirmed = ({ verdict }) => verdict === "person" || verdict === "clue";

export class GroundMap extends Surface {
  #origin; // x and y in the world, which is 1 across, and the metres in that
  #panel;
  #tiles = new Tiles(() => this.redraw());
  #ground = { regions: [], layers: [], gap_names: [] };
  #paths = {};
  #region = 0;
  #photos = [];
  #finds = [];
  #unplaced = 0;
  #selected;

  constructor({ onSelect }) {
    const panel = new MapPanel({
      onSwitch: () => this.redraw(),
      onZoom: (factor) => this.#zoom(factor),
      onGoTo: (region) => this.#goTo(region),
    });
    super($("#map canvas"), MOST_SCALE);
    this.#panel = panel;
    this.onSelect = onSelect;
  }

  // `scanned`, `area` and `gaps` are lists of rings of [lon, lat]. The first of `regions` is the search.
  setGround(ground) {
    const { scanned, area, gaps, sensors, regions } = (this.#ground = ground);
    this.#panel.setGround(ground);
    this.#panel.setUnplaced(this.#unplaced);
    if (!regions.length) return this.redraw();
    const isFollowing = !this.#origin || this.isUntouched;
    if (isFollowing) {
      const [x, y] = regions[0].bounds;
      this.#origin = { x, y, unit_m: worldMetres(y) };
    }
    const thermal = sensors.length > 1 ? sensors.find(({ name }) => name === "thermal").scanned : [];
    const shapes = Object.entries({ gaps, scanned, thermal, area });
    this.#paths = Object.fromEntries(shapes.map(([name, rings]) => [name, this.#path(rings)]));
    if (isFollowing) this.#goTo(this.#region);
    else this.redraw();
  }

  show(photos, finds, selected) {
    this.#photos = photos.filter((photo) => photo.lat !== null);
    this.#finds = finds.filter((find) => find.lat !== null);
    this.#panel.setUnplaced((this.#unplaced = finds.length - this.#finds.length));
    const isNew = this.#selected && selected?.key !== this.#selected.key;
    this.#selected = selected;
    if (isNew && this.#origin && selected?.lat != null && !this.#isInSight(this.#onScreen(selected), 0)) {
      this.dragged(this.#project(selected.lon, selected.lat), this.centre);
    }
    this.redraw();
  }

  clicked([x, y]) {
    let [nearest, least] = [undefined, 18 / this.scale];
    for (const find of this.#origin ? this.#finds : []) {
      const [east, south] = this.#project(find.lon, find.lat);
      const distance = Math.hypot(east - x, south - y);
      if (distance < least) [nearest, least] = [find, distance];
    }
    if (nearest) this.onSelect(nearest);
  }

  paint(context) {
    if (!this.#origin) return;
    const { x, y, unit_m } = this.#origin;
    const [worldPx, [originX, originY]] = [unit_m * this.scale, this.toScreen(0, 0)];
    const layers = this.#ground.layers.filter(({ id }) => !this.#panel.hidden.has(id));
    const corner = { left: x - originX / worldPx, top: y - originY / worldPx };
    this.#tiles.paint(context, layers, { ...corner, worldPx, width: this.width, height: this.height });
    const fault = this.#tiles.fault && `Part of the map is not drawn: ${this.#tiles.fault}`;
    this.#panel.setState(fault || (this.#tiles.isBusy ? "Drawing the map…" : ""));
    const pixel_m = worldMetres(y + this.centre[1] / unit_m) / worldPx;
    context.lineJoin = "round";
    this.#paintGround(
      context,
      layers.some(({ id }) => id === "photos"),
      pixel_m,
    );
    this.#paintCameras(context);
    this.#paintFinds(context, pixel_m);
    this.#paintScale(context, pixel_m);
  }

  #goTo(region) {
    if (!this.#ground.regions.length) return;
    this.#region = region < this.#ground.regions.length ? region : 0;
    const { bounds } = this.#ground.regions[this.#region];
    const [left, top, right, bottom] = [
      ...this.#local(...bounds.slice(0, 2)),
      ...this.#local(...bounds.slice(2)),
    ];
    const margin = Math.max(right - left, bottom - top) * 0.06;
    this.frame([left - margin, top - 2.5 * margin, right + margin, bottom + margin]);
  }

  #zoom(factor) {
    this.scale = Math.min(Math.max(this.scale * factor, 1e-4), MOST_SCALE);
    this.dragged(this.centre, this.centre);
  }

  #local(x, y) {
    const { x: originX, y: originY, unit_m } = this.#origin;
    return [(x - originX - Math.round(x - originX)) * unit_m, (y - originY) * unit_m];
  }

  #project(lon, lat) {
    return this.#local(lon / 360 + 0.5, 0.5 - Math.asinh(Math.tan((lat * Math.PI) / 180)) / (2 * Math.PI));
  }

  #onScreen({ lon, lat }) {
    return this.toScreen(...this.#project(lon, lat));
  }

  #isInSight([x, y], margin = 20) {
    return x > -margin && y > -margin && x < this.width + margin && y < this.height + margin;
  }

  #path(rings) {
    const path = new Path2D();
    for (const ring of rings) {
      ring.forEach((place, index) => path[index ? "lineTo" : "moveTo"](...this.#project(...place)));
    }
    return path;
  }

  #paintGround(context, isOnPhotos, pixel_m) {
    const toScreen = new DOMMatrix([this.scale, 0, 0, this.scale, ...this.toScreen(0, 0)]);
    const styles = {
      gaps: [hatching(context), "#0000"],
      scanned: [isOnPhotos ? "#0000" : `${colour("accent")}38`, colour("accent")],
      thermal: ["#0000", getComputedStyle(this.canvas).getPropertyValue("--thermal")],
      area: ["#0000", colour("text")],
    };
    for (const [name, ground] of Object.entries(this.#paths)) {
      if (this.#panel.hidden.has(name)) continue;
      const path = new Path2D();
      path.addPath(ground, toScreen);
      context.fillStyle = styles[name][0];
      context.fill(path, "evenodd");
      if (name !== "gaps") stroke(context, path, styles[name][1], 1.5);
    }
    for (const [name, lon, lat, area_m2] of this.#ground.gap_names) {
      const [x, y] = this.#onScreen({ lon, lat });
      if (Math.sqrt(area_m2) / pixel_m > 30)
        write(context, name, x - 3 * name.length, y + 4, colour("warning"));
    }
  }

  #paintCameras(context) {
    const inSight = this.#photos
      .map((photo) => [photo, this.#onScreen(photo)])
      .filter(([, at]) => this.#isInSight(at));
    const areSparse = inSight.length * CAMERA_SPACING_PX ** 2 < (this.width * this.height) / 4;
    const faults = new Path2D();
    context.fillStyle = colour("text");
    for (const [photo, [x, y]] of inSight) {
      if (!photo.fault && areSparse) context.fillRect(x - 1.5, y - 1.5, 3, 3);
      for (const slant of photo.fault ? [-4, 4] : []) {
        faults.moveTo(x - 4, y - slant);
        faults.lineTo(x + 4, y + slant);
      }
    }
    stroke(context, faults, colour("warning"), 2);
  }

  #paintFinds(context, pixel_m) {
    const inSight = this.#finds
      .map((find) => [find, this.#onScreen(find)])
      .filter(([, at]) => this.#isInSight(at));
    const isSelected = (find) => find.key === this.#selected?.key;
    const standsOut = (find) => inSight.length <= MOST_LABELS || isConfirmed(find) || isSelected(find);
    const circle = (at, radius) => {
      context.beginPath();
      context.arc(...at, radius, 0, 2 * Math.PI);
    };
    for (const verdict of DRAWING_ORDER) {
      const tint = colour(verdict);
      for (const [find, at] of inSight.filter(([each]) => each.verdict === verdict)) {
        if (standsOut(find)) {
          [context.strokeStyle, context.lineWidth] = isSelected(find) ? ["#fff", 2.5] : [`${tint}c0`, 1.2];
          circle(at, Math.max(find.error_m / pixel_m, 8));
          context.stroke();
        }
        Object.assign(context, { fillStyle: tint, strokeStyle: "#000", lineWidth: 1 });
        circle(at, standsOut(find) ? 5 : 2.5);
        context.fill();
        if (inSight.length < 50 * MOST_LABELS) context.stroke();
      }
    }
    const labelled = [];
    const urgency = ([find]) => isSelected(find) * 2 + isConfirmed(find);
    const named = inSight.filter(([find]) => standsOut(find)).sort((a, b) => urgency(b) - urgency(a));
    for (const [find, [x, y]] of named.slice(0, 3 * MOST_LABELS)) {
      let baseline = y - 6;
      while (labelled.some(([at, line]) => Math.abs(at - x) < 28 && Math.abs(line - baseline) < 12))
        baseline += 4;
      labelled.push([x, baseline]);
      write(context, nameOf(find), x + 9, baseline, "#fff");
    }
  }

  #paintScale(context, pixel_m) {
    const most = 140 * pixel_m;
    const decade = 10 ** Math.floor(Math.log10(most));
    const metres = decade * [5, 2, 1].find((step) => step * decade <= most);
    stroke(context, new Path2D(`M14 ${this.height - 15}h${metres / pixel_m}`), colour("text"), 2);
    write(
      context,
      metres < 1000 ? `${metres} m` : `${metres / 1000} km`,
      14,
      this.height - 23,
      colour("text"),
    );
    write(context, "N ↑", this.width - 41, 20, colour("text"));
  }
}

const worldMetres = (y) => EQUATOR_M / Math.cosh((0.5 - y) * 2 * Math.PI);

// Lines and words have a dark rim, to show on any ground.
function stroke(context, path, tint, width) {
  for ([context.strokeStyle, context.lineWidth] of [
    ["#0009", width + 2],
    [tint, width],
  ])
    context.stroke(path);
}

function write(context, text, x, y, tint) {
  Object.assign(context, { strokeStyle: "#000c", lineWidth: 3, fillStyle: tint });
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

function hatching(context) {
  const tile = Object.assign(document.createElement("canvas"), { width: 8, height: 8 });
  const pen = tile.getContext("2d");
  pen.strokeStyle = `${colour("warning")}b0`;
  pen.stroke(new Path2D("M0 8L8 0"));
  pen.strokeStyle = "#0008"; // for pale maps
  pen.stroke(new Path2D("M0 10L10 0M0 2L2 0"));
  return context.createPattern(tile, "repeat");
}
