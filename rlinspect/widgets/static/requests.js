// Runs `ask` now, or once more when the run under way is over, so that requests never pile up.
// The call that started the runs resolves after the last of them.
export function oneAtATime(ask) {
  let wanted = false;
  async function run() {
    wanted = true;
    if (run.busy) return;
    run.busy = true;
    while (wanted) {
      wanted = false;
      await ask();
    }
    run.busy = false;
  }
  run.busy = false;
  return run;
}
