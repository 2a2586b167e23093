// Elements and wording. Users' text enters the page only as text nodes, or on a canvas.
"use strict";

const STATES = ["running", "held", "stranded", "free"];
const TIME_UNITS = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];
/** Anything less is shown as 0, and so counts as none. */
const LEAST_SHOWN = 0.005;
const NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const LARGE_NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

const find = (selector) => document.querySelector(selector);
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const number = (amount) => (amount < 100 ? NUMBERS : LARGE_NUMBERS).format(amount);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Its two largest units, such as "3d 4h". */
function duration(seconds) {
  let left = Math.round(seconds);
  const parts = [];
  for (const [size, letter] of TIME_UNITS) {
    if (parts.length || left >= size) parts.push([Math.floor(left / size), letter]);
    left %= size;
  }
  const shown = parts.slice(0, 2).filter(([count]) => count);
  return shown.map((part) => part.join("")).join(" ") || "0s";
}

/** A bar of [class, amount] parts, out of `whole`. */
function meter(parts, whole) {
  const pieces = parts.map(([state, amount]) => {
    const piece = element("span", state);
    piece.style.width = `${(100 * amount) / (whole || 1)}%`;
    return piece;
  });
  return element("div", "meter", ...pieces);
}

/** Such as "12 running, 4 free". */
function states(amounts) {
  const present = STATES.filter((state) => amounts[state] >= LEAST_SHOWN);
  return present.map((state) => `${number(amounts[state])} ${state}`).join(", ") || "none";
}

function labelled(made, label) {
  made.setAttribute("aria-label", label);
  return made;
}

function withRole(made, role) {
  made.setAttribute("role", role);
  return made;
}

function note(section, text) {
  setText(find(`#${section} .note`), text);
}

/** A screen reader announces every write, so text that is right already is left alone. */
function setText(holder, text) {
  if (holder.textContent !== text) holder.textContent = text;
}

/**
 * The items that have every word of the query. `textsOf` gives an item's text and its GPU model,
 * in lower case. A word that some item has whole must be whole, so gpu-1 does not find gpu-10, and
 * so must a model's number, so L4 never finds L40S.
 */
function matching(items, query, textsOf) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const tests = words.map((word) => {
    const literal = word.replace(/[^\w]/g, "\\$&");
    const whole = new RegExp(`${/^[a-z0-9]/.test(word) ? "(?<![a-z0-9])" : ""}${literal}${/[a-z0-9]$/.test(word) ? "(?![a-z0-9])" : ""}`);
    const hasWhole = (item) => textsOf(item).some((text) => whole.test(text));
    if (items.some(hasWhole)) return hasWhole;
    return (item) => textsOf(item).some((text, isModel) => text.includes(word) && !(isModel && /\d$/.test(word)));
  });
  return tests.reduce((found, test) => found.filter(test), items);
}

/** A browser may refuse storage, as some do for files. The page then only forgets. */
function stored(storage, key, value) {
  try {
    if (value === undefined) return window[storage].getItem(key);
    if (value === null) window[storage].removeItem(key);
    else window[storage].setItem(key, value);
  } catch {}
  return null;
}

/** Gives a control the value that it had before a reload or Back. The browser's own way is late and silent. */
function remembered(control, name) {
  const key = `moorage ${location.pathname} ${find("#data")?.textContent.length} ${name}`;
  const [value, initial] = [stored("sessionStorage", key), control.value];
  control.setAttribute("autocomplete", "off");
  if (value !== null) control.value = value;
  if (control.selectedIndex === -1) control.value = initial;
  control.addEventListener("input", () => stored("sessionStorage", key, control.value));
  return control;
}

/** Each option is [value, text]. */
function choice(label, options, name) {
  const select = element("select", name, ...options.map(([value, text]) => new Option(text, value)));
  return [element("label", "", label, remembered(select, name)), select];
}
