// The photo, with its boxes. Coordinates are pixels of the upright, full-size picture.

import { cropUrl, getPhoto } from "./api.js";
import { $, colour, show, toast } from "./dom.js";
import { Surface } from "./surface.js";

const PHOTOS_KEPT = 4;
const CLOSE_UP_BOXES = 8; // the close view's height, in lengths of the box
const PART_OVERLAP = 0.1;
const MOST_PIXELS_A_POINT = 1.6; // shrunk further, a person is easily overlooked
const LOAD_DELAY_MS = 60; // holding an arrow key must not fetch every photo passed

export class Viewer extends Surface {
  isWhole = false;
  isMarking = false;
  #photo;
  #sighting;
  #boxes = [];
  #bitmap;
  #crop; // shown until the photo arrives, or when it cannot
  #problem = "";
  #draft;
  #part = -1; // of the photo, as `nextPart` steps through it
  #parts; // how many across and down
  #loads = new Map();
  #loadTimer;
  #staysPut;

  // Give it `onMark(photo, box)` and `onSelect(sighting)`.
  constructor() {
    super($("#viewer canvas"), 24);
  }

  // `boxes` are the sightings to outline, `sighting` is the one to look at, and `next` is the photo to fetch ahead.
  // With `staysPut`, choosing a box does not move the view.
  show(photo, sighting, boxes, { next, staysPut }) {
    const isNewPhoto = photo?.key !== this.#photo?.key;
    const isNewSighting = sighting?.id !== this.#sighting?.id;
    [this.#photo, this.#sighting, this.#boxes] = [photo, sighting, boxes];
    if (isNewPhoto) this.#fetchSoon(photo, next);
    if (isNewSighting) {
      const hasCrop = sighting && !sighting.find.isUnsaved;
      this.#crop = hasCrop && Object.assign(new Image(), { src: cropUrl(sighting), onload: () => this.redraw() });
    }
    if (isNewPhoto || staysPut !== this.#staysPut || (isNewSighting && !staysPut)) {
      this.isMarking = false;
      this.zoom(staysPut || !sighting);
    }
    this.#staysPut = staysPut;
    this.#showControls();
    this.redraw();
  }

  get hasPicture() {
    return Boolean(this.#bitmap);
  }

  retry() {
    if (this.#problem) this.#fetchSoon(this.#photo);
  }

  zoom(isWhole) {
    this.isWhole = isWhole;
    this.#part = -1;
    const [width, height] = this.#size;
    if (isWhole) {
      this.frame([0, 0, width, height]);
    } else {
      const [left, top, right, bottom] = this.#sighting?.box ?? [...this.centre, ...this.centre];
      const reach =
        Math.max(right - left, bottom - top, this.#sighting ? 20 : height / 24) * (CLOSE_UP_BOXES / 2);
      const [x, y] = [(left + right) / 2, (top + bottom) / 2];
      this.frame([x - reach, y - reach, x + reach, y + reach]);
    }
    this.#showControls();
  }

  // Step across the photo, a screenful at a time. False once all of it has been shown.
  nextPart() {
    if (!this.#bitmap) return Boolean(this.#photo) && !this.#problem;
    const [width, height] = this.#size;
    const needed = (side, points) => Math.ceil(side / (points * MOST_PIXELS_A_POINT));
    // They are kept, or a change in the canvas's size would renumber the parts, and some would be missed.
    if (this.#part < 0) this.#parts = [needed(width, this.canvas.clientWidth), needed(height, this.canvas.clientHeight)];
    const [columns, rows] = this.#parts;
    this.#part += 1;
    if (this.#part >= columns * rows || columns * rows === 1) return false;
    const span = (index, parts, side) =>
      [index - PART_OVERLAP / 2, index + 1 + PART_OVERLAP / 2].map((at) => (at * side) / parts);
    const [left, right] = span(this.#part % columns, columns, width);
    const [top, bottom] = span(Math.floor(this.#part / columns), rows, height);
    this.isWhole = false;
    this.frame([left, top, right, bottom]);
    this.#showControls();
    toast(`Part ${this.#part + 1} of ${columns * rows}`);
    return true;
  }

  setMarking(isMarking) {
    this.isMarking = isMarking && this.#canBeMarked;
    this.#draft = undefined;
    this.#showControls();
    this.redraw();
  }

  dragged(start, point) {
    if (!this.isMarking) return super.dragged(start, point);
    const corner = (pick) => [pick(start[0], point[0]), pick(start[1], point[1])];
    this.#draft = [...corner(Math.min), ...corner(Math.max)];
    this.redraw();
  }

  dropped() {
    if (this.#draft) this.#mark(this.#draft);
  }

  cancelled() {
    this.#draft = undefined;
  }

  clicked([x, y]) {
    if (this.isMarking) {
      const reach = Math.max(...this.#size) / 160;
      return this.#mark([x - reach, y - reach, x + reach, y + reach]);
    }
    const slop = 6 / this.scale;
    const isUnder = ({ box }) =>
      x > box[0] - slop && x < box[2] + slop && y > box[1] - slop && y < box[3] + slop;
    const hit = this.#boxes.find(isUnder);
    if (hit) this.onSelect(hit);
  }

  paint(context) {
    context.imageSmoothingQuality = "high";
    if (!this.#bitmap) {
      const side = Math.min(this.width, this.height);
      const corner = [(this.width - side) / 2, (this.height - side) / 2];
      if (this.#crop?.naturalWidth) context.drawImage(this.#crop, ...corner, side, side);
      return;
    }
    context.drawImage(this.#bitmap, ...this.toScreen(0, 0), ...this.#size.map((side) => side * this.scale));
    for (const sighting of this.#boxes) {
      this.#outline(context, sighting.box, sighting.find.verdict, sighting.id === this.#sighting?.id ? 2.5 : 1.2);
    }
    if (this.#draft) this.#outline(context, this.#draft, "person", 2);
  }

  get #canBeMarked() {
    return Boolean(this.#bitmap && this.#photo.width);
  }

  get #size() {
    return [this.#photo?.width ?? this.#bitmap?.width ?? 1, this.#photo?.height ?? this.#bitmap?.height ?? 1];
  }

  #mark(box) {
    const ends = [...this.#size, ...this.#size];
    const [left, top, right, bottom] = box.map((at, side) => Math.round(Math.min(Math.max(at, 0), ends[side])));
    this.setMarking(right <= left || bottom <= top);
    if (!this.isMarking) this.onMark(this.#photo, [left, top, right, bottom]);
  }

  #outline(context, box, verdict, lineWidth) {
    const margin = 6; // keeps the line off the person
    const [left, top] = this.toScreen(box[0], box[1]);
    const [right, bottom] = this.toScreen(box[2], box[3]);
    for (const [style, width] of [
      ["#000a", lineWidth + 2],
      [colour(verdict), lineWidth],
    ]) {
      Object.assign(context, { strokeStyle: style, lineWidth: width });
      context.strokeRect(left - margin, top - margin, right - left + 2 * margin, bottom - top + 2 * margin);
    }
  }

  #fetchSoon(photo, next) {
    [this.#bitmap, this.#problem] = [undefined, ""];
    clearTimeout(this.#loadTimer);
    const delay = this.#loads.has(photo?.key) ? 0 : LOAD_DELAY_MS;
    if (photo) this.#loadTimer = setTimeout(() => this.#load(photo, next), delay);
  }

  async #load(photo, next) {
    const { bitmap, problem = "" } = await this.#fetch(photo);
    if (photo.key !== this.#photo?.key) return;
    [this.#bitmap, this.#problem] = [bitmap, problem];
    if (!photo.width) this.zoom(true);
    this.#showControls();
    this.redraw();
    if (next) this.#fetch(next);
  }

  #fetch({ key }) {
    const failed = (error) => {
      this.#loads.delete(key); // the card may be back next time
      return { problem: error.message };
    };
    const load =
      this.#loads.get(key) ??
      getPhoto(key)
        .then(createImageBitmap)
        .then((bitmap) => ({ bitmap }), failed);
    this.#loads.delete(key);
    this.#loads.set(key, load);
    for (const old of [...this.#loads.keys()].slice(0, -PHOTOS_KEPT)) {
      if (old === this.#photo?.key) continue;
      this.#loads.get(old).then(({ bitmap }) => bitmap?.close());
      this.#loads.delete(old);
    }
    return load;
  }

  #showControls() {
    const note = this.isMarking
      ? "Drag a box round the person, or tap on them. Mark again, or Esc, cancels."
      : [this.#photo?.fault, this.#photo?.status === "failed" ? "" : this.#problem]
          .filter(Boolean)
          .join(". ");
    show("#viewer-note", note);
    $("#zoom span").textContent = this.isWhole ? "Close up" : "Whole photo";
    $("#step").disabled = !this.#photo;
    $("#zoom").disabled = $("#looked").disabled = !this.#bitmap;
    $("#mark").disabled = !this.#canBeMarked;
    $("#mark").setAttribute("aria-pressed", this.isMarking);
    this.canvas.classList.toggle("drawing", this.isMarking);
  }
}
