// A scrolling grid that builds only the cells in sight, so that 10,000 items cost no more than 50.

import { element } from "./dom.js";

export class Grid {
  #items = [];
  #selected;
  #cells = new Map();

  // `signature(item)` is a string that changes whenever `build(item)` would build something else.
  // Give it `onSelect(item)`.
  constructor(box, { leastWidth, heightFor, build, signature }) {
    Object.assign(this, { box, leastWidth, heightFor, build, signature });
    this.sheet = box.appendChild(element("div", {}));
    box.onscroll = () => this.#draw();
    new ResizeObserver(() => {
      this.#draw();
      this.revealSelected();
    }).observe(box);
  }

  get columns() {
    const width = this.sheet.clientWidth;
    return Math.max(1, Math.floor(width / this.leastWidth(width)));
  }

  get #cellSize() {
    const width = this.sheet.clientWidth / this.columns;
    return [width, this.heightFor(width)];
  }

  // How many items reach down to the bottom of the screen.
  get inSight() {
    if (!this.sheet.clientWidth) return 0;
    return Math.ceil((this.box.scrollTop + this.box.clientHeight) / this.#cellSize[1]) * this.columns;
  }

  show(items, selected) {
    this.#items = items;
    this.#selected = selected;
    this.#draw();
  }

  revealSelected() {
    if (!this.#selected || !this.sheet.clientWidth) return;
    const height = this.#cellSize[1];
    const top = Math.floor(this.#items.indexOf(this.#selected) / this.columns) * height;
    const { scrollTop, clientHeight } = this.box;
    this.box.scrollTop = Math.min(top, Math.max(scrollTop, top + height + 8 - clientHeight));
  }

  #draw() {
    if (!this.sheet.clientWidth) return;
    const { columns } = this;
    const [width, height] = this.#cellSize;
    this.sheet.style.height = `${Math.ceil(this.#items.length / columns) * height}px`;
    const first = Math.floor(this.box.scrollTop / height) * columns;
    const end = this.inSight + columns;
    const cells = new Map();
    this.#items.slice(first, end).forEach((item, offset) => {
      const signature = this.signature(item);
      const cell = this.#cells.get(signature) ?? this.sheet.appendChild(this.build(item));
      const index = first + offset;
      cell.style.left = `${(index % columns) * width}px`;
      cell.style.top = `${Math.floor(index / columns) * height}px`;
      cell.style.width = `${width}px`;
      cell.style.height = `${height}px`;
      cell.setAttribute("role", "option");
      cell.setAttribute("aria-selected", item === this.#selected);
      cell.onclick = () => this.onSelect(item);
      cells.set(signature, cell);
    });
    for (const [signature, cell] of this.#cells) if (!cells.has(signature)) cell.remove();
    this.#cells = cells;
  }
}
