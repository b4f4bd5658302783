// Sends the kernel a picture of the dashboard, for the saved notebook. See still.py.

import { oneAtATime } from "./requests.js";

const QUIET_MS = 1000;
// While it keeps changing, as it does during training.
const MOST_MS = 15000;

function rulesOf(sheet) {
  try {
    return [...sheet.cssRules].map((rule) => rule.cssText).filter((text) => /rli-|js-plotly-plot/.test(text));
  } catch {
    // Another origin's sheet cannot be read, and is not ours.
    return [];
  }
}

// A copy's controls would show their first values.
function copyOf(root) {
  const copy = root.cloneNode(true);
  const originals = root.querySelectorAll("*");
  copy.querySelectorAll("*").forEach((each, index) => {
    const original = originals[index];
    if (each.tagName === "INPUT") each.setAttribute("value", original.value);
    if (each.tagName === "INPUT") each.toggleAttribute("checked", original.checked);
    if (each.tagName === "OPTION") each.toggleAttribute("selected", original.selected);
  });
  const style = getComputedStyle(root);
  copy.removeAttribute("popover");
  copy.classList.remove("rli-full");
  Object.assign(copy.style, { height: style.height, width: style.width, font: style.font, colorScheme: style.colorScheme });
  for (const name of ["text", "muted", "back", "accent"]) copy.style.setProperty(`--rli-${name}`, style.getPropertyValue(`--rli-${name}`));
  return copy;
}

async function picture(root) {
  const { offsetWidth: width, offsetHeight: height } = root;
  const holder = document.createElement("div");
  const style = document.createElement("style");
  style.textContent = [...document.styleSheets].flatMap(rulesOf).join("\n") + "* { scrollbar-width: none !important; }";
  holder.append(style, copyOf(root));
  const markup = new XMLSerializer().serializeToString(holder).replace(/[^\t\n\x20-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu, "");
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}"><foreignObject width="100%" height="100%">${markup}</foreignObject></svg>`)}`;
  await image.decode();
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  canvas.getContext("2d").drawImage(image, 0, 0);
  return { still: canvas.toDataURL().split(",")[1], width };
}

// `send` resolves when the kernel has the picture. Returns a function to call on each change, and one that ends it all.
export function keepStill(root, send) {
  let timer = null;
  let since = null;
  // A kernel that runs a cell for hours must not find thousands waiting.
  const take = oneAtATime(async () => {
    since = null;
    // Other front ends would show the picture beside the dashboard.
    if (!root.closest(".jp-OutputArea") || !root.offsetWidth || root.classList.contains("rli-disconnected")) return;
    try {
      await send(await picture(root));
    } catch (error) {
      console.warn("rlinspect could not take the dashboard's picture for the saved notebook.", error);
    }
  });
  const changed = () => {
    since ??= Date.now();
    clearTimeout(timer);
    timer = setTimeout(take, Math.min(QUIET_MS, since + MOST_MS - Date.now()));
  };
  root.addEventListener("input", changed);
  return { changed, stop: () => clearTimeout(timer) };
}
