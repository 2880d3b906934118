// What this browser remembers: the theme, and whether a new recommendation sounds.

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

export function chime() {
  if (!soundIsOn()) return;
  audio ??= new AudioContext();
  audio.resume();
  const tone = new OscillatorNode(audio, { frequency: 660 });
  const volume = new GainNode(audio, { gain: 0.2 });
  tone.frequency.setValueAtTime(880, audio.currentTime + 0.15);
  volume.gain.exponentialRampToValueAtTime(0.001, audio.currentTime + 0.6);
  tone.connect(volume).connect(audio.destination);
  tone.start();
  tone.stop(audio.currentTime + 0.6);
}

dark.addEventListener("change", applyTheme);
