// What is in view is drawn at once, and the rest piece by piece while the page is already in use.

const pictures = new Map();
const undrawn = new Set();

const afterPaint = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));

function distanceFromView(picture) {
  const { top, bottom } = picture.getBoundingClientRect();
  return Math.max(0, top - innerHeight, -bottom);
}

function drawNow(picture) {
  undrawn.delete(picture);
  pictures.get(picture)();
}

function forget(picture) {
  pictures.delete(picture);
  undrawn.delete(picture);
}

/** The page's `data-shown` is when its first view was whole, and `data-ready` when all was. */
async function drawPictures(within = document) {
  const { dataset } = document.documentElement;
  delete dataset.ready;
  for (const picture of pictures.keys()) if (within.contains(picture)) undrawn.add(picture);
  [...undrawn].filter((each) => !distanceFromView(each)).forEach(drawNow);
  await afterPaint();
  dataset.shown ??= Math.round(performance.now());
  while (undrawn.size) {
    drawNow([...undrawn].sort((a, b) => distanceFromView(a) - distanceFromView(b))[0]);
    await afterPaint();
  }
  dataset.ready ??= Math.round(performance.now());
}

/** Follows the system's scheme until the switch is used, and prints on white. */
function followTheme() {
  const [root, prefersDark] = [document.documentElement, matchMedia("(prefers-color-scheme: dark)")];
  const ofSystem = () => (prefersDark.matches ? "dark" : "light");
  let chosen = stored("localStorage", "moorage theme");
  const apply = () => (root.dataset.theme = chosen ?? ofSystem());
  const repaint = () => {
    apply();
    if (root.dataset.shown) drawPictures();
  };
  apply();
  prefersDark.onchange = () => matchMedia("print").matches || repaint();
  find("#theme").onclick = () => {
    const other = root.dataset.theme === "dark" ? "light" : "dark";
    chosen = other === ofSystem() ? null : other;
    stored("localStorage", "moorage theme", chosen);
    repaint();
  };
  addEventListener("beforeprint", () => {
    const stale = root.dataset.theme === "dark" ? [...pictures.keys()] : [...undrawn];
    root.dataset.theme = "light";
    stale.forEach(drawNow);
  });
  addEventListener("afterprint", repaint);
}
