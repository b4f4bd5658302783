// A cursor over an episode's steps, with its slider and its Play button.

import { button, h, movingButton, picker } from "./dom.js";

const SPEEDS = [1, 2, 5, 10, 20, 50, 200, 1000].map((speed) => [speed, `${speed} ${speed > 1 ? "steps" : "step"}/s`]);
const MOST_MOVES_A_SECOND = 25;

/** @param {Link<any>} link */
export function createPlayback(link, onmove) {
  let first = 0;
  let last = 0;
  let timer = null;
  let speed = 20;
  const speeds = picker("Speed", (picked) => {
    speed = picked;
    if (timer) start();
  });
  speeds.show(SPEEDS, speed);
  speeds.element.firstChild.remove();
  const slider = h("input.slider", { type: "range", step: 1, "aria-label": "Step", oninput: () => move(Number(slider.value)) });
  const position = h("b.position");
  const play = button("Play", () => (timer ? pause() : start()), { className: "rli-button rli-play" });
  const cursor = h(".cursor");

  function place(to) {
    playback.time = Math.min(Math.max(to, first), last);
    slider.valueAsNumber = playback.time;
    position.textContent = `step ${playback.time} of ${last}`;
  }

  function move(to) {
    place(to);
    onmove();
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  }

  function start() {
    play.textContent = "Pause";
    clearInterval(timer);
    const stride = Math.ceil(speed / MOST_MOVES_A_SECOND);
    timer = setInterval(() => (playback.time < last ? move(playback.time + stride) : pause()), 1000 * stride / speed);
    if (playback.time === last) move(first);
  }

  const playback = {
    element: h(".row.playback", {}, play, speeds.element,
      movingButton("‹", "Previous step", () => move(playback.time - 1)),
      movingButton("›", "Next step", () => move(playback.time + 1)),
      slider, position),
    time: 0,
    get playing() { return Boolean(timer); },
    move,
    pause,
    /** @param {{first: number, last: number, cursor: number}} span */
    show(span) {
      ({ first, last } = span);
      Object.assign(slider, { min: first, max: last });
      place(span.cursor);
    },
    // Draws the cursor over a plot whose x axis counts steps.
    markIn(plot) {
      const area = plot.area();
      if (!area?.x) return;
      if (!cursor.parentNode) plot.element.append(cursor);
      const x = area.x.l2p(playback.time);
      cursor.hidden = !(x >= 0 && x <= area.w);
      Object.assign(cursor.style, { left: `${area.l + x}px`, top: `${area.t}px`, height: `${area.h}px` });
    },
  };
  link.onClose(pause);
  return playback;
}
