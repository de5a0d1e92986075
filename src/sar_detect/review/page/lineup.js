// A list as the reviewer sees it. News rearranges only what lies beyond the screen and the selection.

export class Lineup {
  items = [];
  #wanted;

  // `now(item)` is what has become of an item, if anything.
  constructor(now) {
    this.now = now;
  }

  clear() {
    [this.items, this.#wanted] = [[], undefined];
  }

  // The first `kept` items stay where they are, even those that `wanted` no longer has.
  update(wanted, kept) {
    if (wanted === this.#wanted) return;
    const head = new Set(this.items.slice(0, kept).map(this.now).filter(Boolean));
    this.items = [...head].concat(wanted.filter((item) => !head.has(item)));
    this.#wanted = wanted;
  }

  // Something that the reviewer has made or gone back to comes next to where they were.
  bring(item, kept, after) {
    const index = this.items.indexOf(item);
    if (index >= 0 && index < kept) return;
    if (index >= 0) this.items.splice(index, 1);
    this.items.splice(after + 1, 0, item);
  }

  // Those after `index` and then those before it, but first any before it that pass `isOwed`.
  *from(index, isOwed = () => false) {
    const before = this.items.slice(0, Math.max(index, 0));
    yield* before.filter(isOwed);
    for (let at = index + 1; at < this.items.length; at += 1) yield this.items[at];
    yield* before;
  }
}
