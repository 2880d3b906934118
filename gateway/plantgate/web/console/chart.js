// One trend chart, drawn by Plotly. The library is large, so it loads with the first chart.

import { h } from "./dom.js";
import { recentSpanS, throughExtremes } from "./sketches.js";
import { MODES, short } from "./words.js";

const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false };
const LABEL_ROOM = 1 / 14; // of the span, for one mark's label

let loading = null;

function plotly() {
  loading ??= new Promise((resolve) => {
    const script = h("script", { src: "/console/plotly.min.js" });
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      script.remove();
      loading = null; // the next redraw tries again
      resolve(null);
    };
    document.head.append(script);
  });
  return loading;
}

/** Plotly reads a few tags and its own templates in any label. */
const plain = (text) => text.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

export function dropChart(node) {
  window.Plotly?.purge(node);
}

export async function drawChart(node, chart, trend, now) {
  const Plotly = await plotly();
  if (!Plotly || !node.isConnected || !node.clientWidth) return;
  const style = getComputedStyle(node);
  const colour = (name) => style.getPropertyValue(`--${name}`).trim();
  const lines = chart.lines.filter(([, key]) => trend.series.has(key));
  const traces = lines.map(([kind, key]) => trace(kind, trend, trend.series.get(key), colour)).reverse();
  const range = yRange([...traces.flatMap(({ y }) => y), ...chart.limits.map(([, level]) => level)], chart.least);
  const spanS = trend.spanS > 300 ? trend.spanS : recentSpanS(trend.times, now);
  const axis = { gridcolor: colour("grid"), zeroline: false, fixedrange: true, ticklabelstandoff: 5 };
  const parts = [limits(chart.limits, range, colour), marks(trend.marks, spanS, chart.kind === "input", colour)];
  const layout = {
    width: node.clientWidth,
    height: node.clientHeight,
    margin: { l: 46, r: 62, t: 4, b: 24 },
    paper_bgcolor: "transparent",
    plot_bgcolor: colour("well"),
    font: { family: style.fontFamily, size: 11, color: colour("quiet") },
    showlegend: false,
    dragmode: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("panel"), bordercolor: colour("line"), font: { color: colour("ink"), size: 12 } },
    xaxis: {
      ...axis,
      type: "date",
      range: [new Date((now - spanS) * 1000), new Date(now * 1000)],
      tickformat: spanS > 86400 ? "%a %e %b" : spanS < 300 ? "%H:%M:%S" : "%H:%M",
      hoverformat: "%a %e %b %H:%M:%S",
      nticks: node.clientWidth > 800 ? 7 : 5,
    },
    yaxis: { ...axis, range, nticks: node.clientHeight > 120 ? 6 : 3 },
    shapes: parts.flatMap((part) => part.shapes),
    annotations: parts.flatMap((part) => part.annotations),
  };
  Plotly.react(node, traces, layout, CONFIG);
}

function trace(kind, { times }, series, colour) {
  const [x, y] = throughExtremes(times, series.low, series.high);
  const shape = series.kind === "input" && kind === "measured" ? "linear" : "hv";
  const look = {
    measured: { line: { shape, width: 1.8, color: colour("ink") } },
    target: { line: { shape, width: 1.5, color: colour("pen"), dash: "7px,4px" } },
    proposal: { line: { shape, width: 1.5, color: colour("pen"), dash: "2px,3px" } },
    challenger: { line: { shape, width: 1.5, color: colour("rival"), dash: "9px,3px,2px,3px" } },
    move: { mode: "markers", marker: { size: 5, color: colour("panel"), line: { width: 1.2, color: colour("ink") } } },
  }[kind];
  return {
    x: x.map((time) => new Date(time * 1000)),
    y,
    mode: "lines",
    hovertemplate: `${plain(kind === "measured" ? series.name : kind)} %{y:.5~g} ${plain(series.unit)}<extra></extra>`,
    ...look,
  };
}

/** At least `least` wide, so that noise does not look like trouble. */
function yRange(values, least) {
  const known = values.filter((value) => value != null);
  const [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
  const reach = 0.62 * (Math.max(high - low, least || Math.abs(high) / 10) || 1);
  return [(low + high) / 2 - reach, (low + high) / 2 + reach];
}

function limits(levels, [low, high], colour) {
  const line = (label) => ({ width: 1, color: colour("quiet"), dash: label === "Trip" ? "solid" : "3px,3px" });
  // Two labels that would collide step apart.
  const shift = (level) =>
    6 *
    Math.sign(
      level - (levels.find(([, other]) => other !== level && Math.abs(other - level) < (high - low) / 9)?.[1] ?? level),
    );
  return {
    shapes: levels.map(([label, y]) => ({
      type: "line",
      xref: "paper",
      x0: 0,
      x1: 1,
      y0: y,
      y1: y,
      line: line(label),
    })),
    annotations: levels.map(([label, y]) => ({
      xref: "paper",
      x: 1,
      xanchor: "left",
      y,
      yshift: shift(y),
      text: `${label} ${short(y)}`,
      showarrow: false,
    })),
  };
}

/** Every mark has a line. Labels go first to trips and then to the newest marks, as far as there is room. */
function marks(events, spanS, labelled, colour) {
  const all = events.map((event) => ({ ...event, x: new Date(event.at), trip: event.kind === "trip" }));
  const named = [];
  for (const mark of labelled ? [...all].sort((a, b) => b.trip - a.trip) : []) {
    if (named.every((other) => Math.abs(other.x - mark.x) / 1000 > spanS * LABEL_ROOM)) named.push(mark);
  }
  const label = (mark) => ({ trip: "▲ Trip", start: "Start", policy: "Policy" })[mark.kind] ?? MODES.get(mark.subject);
  const ink = (mark) => colour(mark.trip ? "trip" : "quiet");
  return {
    shapes: all.reverse().map((mark) => ({
      type: "line",
      yref: "paper",
      y0: 0,
      y1: 1,
      x0: mark.x,
      x1: mark.x,
      layer: mark.trip ? "above" : "below",
      line: { width: mark.trip ? 1.5 : 1, color: colour(mark.trip ? "trip" : "line") },
    })),
    annotations: named.map((mark) => ({
      x: mark.x,
      xanchor: "right",
      yref: "paper",
      y: 0,
      yanchor: "bottom",
      showarrow: false,
      text: label(mark),
      font: { color: ink(mark) },
      hovertext: plain([mark.who, mark.text].filter(Boolean).join(": ").slice(0, 120)) || undefined,
    })),
  };
}
