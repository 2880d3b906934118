// The second half of a double click or a double tap is never a decision of its own. It would send a command again, or
// land on whatever the first half has brought under the finger.

/** How long a button that has just appeared stays disabled, for a finger that is slower than a double tap. */
export const WAKE_MS = 700;

const DOUBLE_TAP_MS = 500;
const DOUBLE_TAP_PX = 40;

export function ignoreSecondClicks() {
  let [first, touch] = [null, false];

  function onClick(event) {
    if (event.detail === 0) return; // from the keyboard
    const control = event.target.closest("button, a, input, summary") ?? event.target;
    if (first && (event.detail > 1 || (touch && follows(event, first.event))) && !mayFollow(control, first.control)) {
      event.preventDefault();
      event.stopImmediatePropagation();
    } else {
      first = { event, control };
    }
  }

  addEventListener("pointerdown", (event) => (touch = event.pointerType !== "mouse"), true);
  addEventListener("click", onClick, true);
  addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault(), true);
}

/** Not every touch screen counts taps as a mouse counts clicks. */
function follows(second, first) {
  const apartPx = Math.hypot(second.clientX - first.clientX, second.clientY - first.clientY);
  return second.timeStamp - first.timeStamp < DOUBLE_TAP_MS && apartPx < DOUBLE_TAP_PX;
}

/** Stop all is never lost. Next, Theme and the like may be pressed as fast as one wishes. */
function mayFollow(control, first) {
  if (control.matches(".stop")) return control !== first;
  if (control.matches("input") && first.matches("input, label")) return true;
  return control === first && !control.closest(".commands, dialog");
}
