// Elements and wording. Users' text enters the page only as text nodes, or on a canvas.
"use strict";

const STATES = ["running", "held", "stranded", "free"];
const TIME_UNITS = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]];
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
  const present = STATES.filter((state) => amounts[state] >= 0.005);
  return present.map((state) => `${number(amounts[state])} ${state}`).join(", ") || "none";
}

/** A test for text that has every word of the query. */
function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.includes(word));
}
