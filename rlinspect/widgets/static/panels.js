// Fits the panels of figures/panels.py to a plot's size, which only the browser knows.

const LINE_PIXELS = 14;
const GAP_PIXELS = 6;
const LETTER_PIXELS = 6;
const TICK_PIXELS = 10;

function keyLines(key, width) {
  const lines = [""];
  let used = 0;
  for (const [text, letters] of key) {
    if (used && (used + letters) * LETTER_PIXELS > width) {
      lines.push("");
      used = 0;
    }
    lines[lines.length - 1] += `${text}  `;
    used += letters + 1.5;
  }
  return lines;
}

function measured({ meta, margin }, width) {
  return meta.panels.map((panel) => {
    const lines = keyLines(panel.key, width - margin.l - margin.r);
    return { ...panel, lines, above: lines.length * LINE_PIXELS + GAP_PIXELS };
  });
}

export function leastHeight(layout, width) {
  return measured(layout, width).reduce((sum, { above, height }) => sum + above + height, layout.margin.t + layout.margin.b + 1);
}

// Panels of lines share the spare height. Strips, and the words above each panel, keep theirs.
export function restack(layout, room) {
  if (layout.height > room) {
    // Below the last panel, the axis would show only after scrolling.
    Object.assign(layout.xaxis, { side: "top", anchor: "free", position: 1 });
    Object.assign(layout.margin, { t: layout.margin.b, b: layout.margin.t });
  }
  const panels = measured(layout, layout.width);
  const spare = (layout.height - leastHeight(layout, layout.width)) / panels.filter(({ grows }) => grows).length;
  const total = layout.height - layout.margin.t - layout.margin.b;
  let top = total;
  panels.forEach(({ lines, above, height, grows }, index) => {
    const y = (top - above) / total;
    const pixels = height + (grows ? spare : 0);
    top -= above + pixels;
    Object.assign(layout.annotations[index], { y, text: lines.join("<br>") });
    const axis = layout[`yaxis${index ? index + 1 : ""}`];
    Object.assign(axis, { domain: [top / total, y], nticks: Math.min(axis.nticks, Math.floor(pixels / TICK_PIXELS)) });
  });
}
