// Text only ever enters the page as text nodes, so file names and notes cannot become markup.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

let toastTimer;
export function toast(text) {
  $("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 1500 + 50 * text.length);
}

export const show = (selector, text) => Object.assign($(selector), { textContent: text || "", hidden: !text });

// A guest's page is plain http, where there is neither `crypto.randomUUID` nor `navigator.clipboard`.
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export function copy(text) {
  const field = element("textarea", { readonly: "", class: "unseen" }, text);
  ($("dialog[open]") ?? document.body).append(field);
  field.select();
  toast(document.execCommand("copy") ? `Copied ${text}` : "The browser refused to copy");
  field.remove();
}
