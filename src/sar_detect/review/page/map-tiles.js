// The map's pictures, as square tiles of Web Mercator. The world is 1 across.

const TILE_PX = 512;
const DEEPEST_ZOOM = 22;
const MOST_KEPT = 160;
const AT_ONCE = 2; // a browser has six connections, and verdicts must not wait for one
const REST = 4; // while a search adds photos, redrawing tiles takes at most a fifth of the time
const RETRY_MS = 5000;

const keyOf = ({ id }, zoom, column, row) =>
  `${id}/${zoom}/${column - Math.floor(column / 2 ** zoom) * 2 ** zoom}/${row}`;

export class Tiles {
  fault = ""; // why the last one could not be had
  #kept = new Map(); // the least recently drawn first
  #loading = new Set();
  #wanted = [];
  #renewalDue = 0;
  #timer;

  constructor(onChange) {
    this.onChange = onChange;
  }

  get isBusy() {
    return this.#loading.size > 0;
  }

  // `left` and `top` are the canvas's corner in the world, and `worldPx` is the world's width on it.
  paint(context, layers, { left, top, worldPx, width, height }) {
    const sharpest = Math.log2((worldPx * Math.min(devicePixelRatio, 1.5)) / TILE_PX);
    const zoom = Math.min(Math.max(Math.round(sharpest), 0), DEEPEST_ZOOM);
    const [count, side] = [2 ** zoom, worldPx / 2 ** zoom];
    // Edges on whole pixels leave no seams.
    const edge = (at, start) => Math.round((at - start * count) * side * devicePixelRatio) / devicePixelRatio;
    this.#wanted = [];
    for (const layer of layers) {
      for (let row = Math.floor(top * count); edge(row, top) < height; row++) {
        for (let column = Math.floor(left * count); edge(column, left) < width; column++) {
          if (row < -count || row > 2 * count) continue;
          const [x, y, key] = [edge(column, left), edge(row, top), keyOf(layer, zoom, column, row)];
          const place = [x, y, edge(column + 1, left) - x, edge(row + 1, top) - y];
          this.#paintTile(context, layer, [zoom, column, row], place);
          if (this.#kept.get(key)?.version === layer.version) continue;
          const distance = Math.hypot(x + (side - width) / 2, y + (side - height) / 2);
          this.#wanted.push({ key, version: layer.version, isRenewal: this.#kept.has(key), distance });
        }
      }
    }
    this.#wanted.sort((a, b) => a.isRenewal - b.isRenewal || a.distance - b.distance);
    this.#loadMore();
  }

  // Until it has come, a coarser tile or the four finer ones stand in.
  #paintTile(context, layer, [zoom, column, row], [x, y, width, height]) {
    for (let up = 0; up <= zoom; up++) {
      const [across, down] = [column / 2 ** up, row / 2 ** up];
      const tile = this.#used(keyOf(layer, zoom - up, Math.floor(across), Math.floor(down)));
      if (!tile) continue;
      const part = [across - Math.floor(across), down - Math.floor(down), 0.5 ** up, 0.5 ** up];
      if (tile.bitmap) context.drawImage(tile.bitmap, ...part.map((at) => at * TILE_PX), x, y, width, height);
      return;
    }
    for (const quarter of [0, 1, 2, 3]) {
      const [across, down] = [quarter & 1, quarter >> 1];
      const bitmap = this.#used(keyOf(layer, zoom + 1, 2 * column + across, 2 * row + down))?.bitmap;
      if (bitmap)
        context.drawImage(bitmap, x + (across * width) / 2, y + (down * height) / 2, width / 2, height / 2);
    }
  }

  #used(key) {
    const tile = this.#kept.get(key);
    if (this.#kept.delete(key)) this.#kept.set(key, tile);
    return tile;
  }

  #loadMore() {
    clearTimeout(this.#timer);
    for (const wanted of this.#wanted) {
      if (this.#loading.size >= AT_ONCE) return;
      const wait = wanted.isRenewal ? this.#renewalDue - performance.now() : 0;
      if (wait > 0) return void (this.#timer = setTimeout(this.onChange, wait));
      if (!this.#loading.has(wanted.key)) this.#load(wanted);
    }
  }

  async #load({ key, version, isRenewal }) {
    const start = performance.now();
    this.#loading.add(key);
    try {
      const response = await fetch(`tiles/${key}?v=${version}`);
      if (!response.ok) throw new Error(await response.text());
      const bitmap = response.status === 204 ? null : await createImageBitmap(await response.blob());
      this.#kept.set(key, { bitmap, version });
      this.fault = "";
      if (isRenewal) this.#renewalDue = performance.now() + REST * (performance.now() - start);
    } catch (error) {
      this.#kept.set(key, { bitmap: this.#kept.get(key)?.bitmap });
      [this.fault, this.#renewalDue] = [error.message, performance.now() + RETRY_MS];
    }
    for (const old of this.#kept.keys()) if (this.#kept.size > MOST_KEPT) this.#kept.delete(old);
    this.#loading.delete(key);
    this.onChange();
  }
}
