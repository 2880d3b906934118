// What this browser remembers: the theme, and whether a new trip or recommendation sounds.

const dark = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? (dark.matches ? "dark" : "light");
  dispatchEvent(new Event("themechange"));
}

export function toggleTheme() {
  localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  applyTheme();
}

export const soundIsOn = () => localStorage.getItem("sound") === "on";

export function toggleSound() {
  localStorage.setItem("sound", soundIsOn() ? "off" : "on");
  chime();
}

let audio = null;

/** Each note's pitch in Hz. A trip's tune is lower and longer, so that the ear can tell them apart. */
const TUNES = { recommendations: [660, 880], trips: [520, 390, 520, 390, 520, 390] };
const NOTE_S = 0.18;

export function chime(tune = "recommendations") {
  if (!soundIsOn()) return;
  audio ??= new AudioContext();
  audio.resume();
  const [tone, volume] = [new OscillatorNode(audio), new GainNode(audio, { gain: 0.2 })];
  const [start, end] = [audio.currentTime, audio.currentTime + TUNES[tune].length * NOTE_S];
  TUNES[tune].forEach((hz, place) => tone.frequency.setValueAtTime(hz, start + place * NOTE_S));
  volume.gain.setTargetAtTime(0, end - NOTE_S / 2, NOTE_S / 2);
  tone.connect(volume).connect(audio.destination);
  tone.start();
  tone.stop(end + 2 * NOTE_S);
}

dark.addEventListener("change", applyTheme);
