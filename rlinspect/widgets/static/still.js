// Puts a picture of the dashboard into the notebook, in the output that still.py reserved.
// It needs no kernel, which may be running a cell for hours.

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
  return { png: canvas.toDataURL().split(",")[1], width };
}

function store(notebook, id, { png, width }) {
  const output = { output_type: "display_data", data: { "image/png": png }, metadata: { rlinspect: id, "image/png": { width } } };
  for (const { outputs } of notebook.cells) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const { data, metadata } = outputs.get(index);
      if (metadata.rlinspect === id && data["image/png"] !== png) outputs.set(index, output);
    }
  }
}

// Returns a function to call on each change, and one that ends it all.
export function keepStill(root, model) {
  // The document of JupyterLab and Jupyter Notebook. Other front ends have none.
  const context = model.widget_manager?.context;
  let timer = null;
  let since = null;
  let taking = 0;
  let savedTooSoon = false;
  let savingAgain = false;
  const take = async () => {
    clearTimeout(timer);
    since = null;
    if (!context?.model || !root.offsetWidth || root.classList.contains("rli-disconnected")) return;
    taking++;
    try {
      store(context.model, model.get("dashboard_id"), await picture(root));
    } catch (error) {
      console.warn("rlinspect could not take the dashboard's picture for the saved notebook.", error);
    }
    taking--;
  };
  const changed = () => {
    since ??= Date.now();
    clearTimeout(timer);
    timer = setTimeout(take, Math.min(QUIET_MS, since + MOST_MS - Date.now()));
  };
  // A save does not wait for a picture, so one that came too soon after a change is made again.
  const onSave = async (_, state) => {
    if (state === "started") savedTooSoon = since !== null || taking > 0;
    if (state !== "completed" || !savedTooSoon || savingAgain) return;
    savingAgain = true;
    try {
      await take();
      if (!context.isDisposed) await context.save();
    } finally {
      savingAgain = false;
    }
  };
  context?.saveState?.connect(onSave);
  root.addEventListener("input", changed);
  return {
    changed,
    stop() {
      clearTimeout(timer);
      context?.saveState?.disconnect(onSave);
    },
  };
}
