// A canvas that pans and zooms. Subclasses give `paint(context)`, and may give `clicked(point)`.

const CLICK_SLOP_PX = { mouse: 4, pen: 8, touch: 10 };

const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
const middle = (a, b) => ({ clientX: (a.clientX + b.clientX) / 2, clientY: (a.clientY + b.clientY) / 2 });

export class Surface {
  centre = [0, 0];
  scale = 1; // screen pixels for each unit of the subclass's own coordinates
  #framed; // what to keep in view as the window changes, until the user pans or zooms
  #frameRequest;
  #mostScale;
  #pointers = new Map(); // the latest event of each that is down
  #drag; // of a lone pointer: none once a second has joined it, so that a pinch neither clicks nor draws

  constructor(canvas, mostScale) {
    [this.canvas, this.#mostScale] = [canvas, mostScale];
    new ResizeObserver(() => (this.#framed ? this.frame(this.#framed) : this.redraw())).observe(canvas);
    canvas.onwheel = (event) => {
      event.preventDefault();
      const steps = event.deltaMode ? event.deltaY * 30 : event.deltaY;
      this.#zoom(Math.exp(-steps / 400), event, event);
    };
    canvas.onpointerdown = (event) => this.#pressed(event);
    canvas.onpointermove = (event) => this.#moved(event);
    canvas.onpointerup = canvas.onpointercancel = (event) => this.#released(event);
  }

  get isUntouched() {
    return Boolean(this.#framed);
  }

  frame(box) {
    const [left, top, right, bottom] = (this.#framed = box);
    this.centre = [(left + right) / 2, (top + bottom) / 2];
    this.scale = Math.min(
      this.canvas.clientWidth / (right - left),
      this.canvas.clientHeight / (bottom - top),
    );
    this.redraw();
  }

  dragged(start, point) {
    this.#shift(start, point);
  }

  pointAt({ clientX, clientY }) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return [
      this.centre[0] + (clientX - left - width / 2) / this.scale,
      this.centre[1] + (clientY - top - height / 2) / this.scale,
    ];
  }

  toScreen(x, y) {
    return [
      (x - this.centre[0]) * this.scale + this.width / 2,
      (y - this.centre[1]) * this.scale + this.height / 2,
    ];
  }

  redraw() {
    cancelAnimationFrame(this.#frameRequest);
    this.#frameRequest = requestAnimationFrame(() => {
      this.width = this.canvas.clientWidth;
      this.height = this.canvas.clientHeight;
      if (!this.width) return;
      this.canvas.width = this.width * devicePixelRatio;
      this.canvas.height = this.height * devicePixelRatio;
      const context = this.canvas.getContext("2d");
      context.scale(devicePixelRatio, devicePixelRatio);
      context.font = "12px system-ui, sans-serif";
      this.paint(context);
    });
  }

  #pressed(event) {
    if (event.button !== 0) return;
    if (event.isPrimary) this.#pointers.clear();
    this.canvas.setPointerCapture(event.pointerId);
    this.#pointers.set(event.pointerId, event);
    this.#drag = this.#pointers.size === 1 ? { down: event, start: this.pointAt(event) } : undefined;
    if (!this.#drag) this.cancelled?.();
  }

  #moved(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    this.#pointers.set(event.pointerId, event);
    const drag = this.#drag;
    if (drag) {
      drag.hasMoved ||= distance(event, drag.down) > (CLICK_SLOP_PX[event.pointerType] ?? CLICK_SLOP_PX.mouse);
      if (drag.hasMoved) this.dragged(drag.start, this.pointAt(event));
      return;
    }
    const other = [...this.#pointers.values()].find((each) => each !== event);
    if (!other) return this.#zoom(1, before, event);
    const factor = Math.max(distance(event, other), 1) / Math.max(distance(before, other), 1);
    this.#zoom(factor, middle(before, other), middle(event, other));
  }

  #released(event) {
    const drag = this.#pointers.delete(event.pointerId) && this.#drag;
    this.#drag = undefined;
    if (!drag) return;
    if (event.type === "pointercancel") this.cancelled?.();
    else if (drag.hasMoved) this.dropped?.();
    else this.clicked?.(drag.start);
  }

  // What was under `from` ends up under `to`.
  #zoom(factor, from, to) {
    const point = this.pointAt(from);
    this.scale = Math.min(Math.max(this.scale * factor, 1e-4), this.#mostScale);
    this.#shift(point, this.pointAt(to));
  }

  #shift(from, to) {
    this.#framed = undefined;
    this.centre = [this.centre[0] + from[0] - to[0], this.centre[1] + from[1] - to[1]];
    this.redraw();
  }
}
