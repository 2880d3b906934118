// A pump and the DCS's side of the handshake, written from the documentation and sharing no code with the simulator.

const AGREE_HZ = 0.6;
const LAG_S = 0.5;
const SWING_PERIOD_S = 23;

const steadyPressure = (hz) => Math.max(0, 0.01158682 * hz * hz + 0.02409036 * hz - 2.073161);

class Pump {
  remote = 40;
  working = 40;
  pressure = steadyPressure(40);
  target = 30;
  request = false;
  heartbeat = 0;
  inControl = false;
  grants = 0;
  sheds = 0;
  #lastHeartbeat = 0;
  #beatAt = -Infinity;
  #quietSince = 0;

  constructor(number, { watchdogS, timeScale, vary, jitter }) {
    Object.assign(this, { number, watchdogS, timeScale, vary, jitter });
  }

  scan(nowS, dtS) {
    if (this.heartbeat !== this.#lastHeartbeat) [this.#lastHeartbeat, this.#beatAt] = [this.heartbeat, nowS];
    const alive = nowS - this.#beatAt < this.watchdogS;
    if (!this.request) {
      this.inControl = false;
      this.#quietSince = nowS;
    } else if (alive) {
      if (!this.inControl && Math.abs(this.remote - this.working) <= AGREE_HZ) {
        this.inControl = true;
        this.grants++;
      }
    } else if (this.inControl || nowS - this.#quietSince >= this.watchdogS) {
      if (this.inControl) this.sheds++;
      this.request = this.inControl = false;
    }
    if (this.leader) this.inControl = this.leader.inControl;
    if (this.inControl && Number.isFinite(this.remote)) this.working = Math.min(60, Math.max(0, this.remote));
    this.pressure += (steadyPressure(this.working) - this.pressure) * (1 - Math.exp((-dtS * this.timeScale) / LAG_S));
    if (this.jitter) this.pressure += this.jitter * (Math.random() - 0.5) * Math.sqrt(dtS);
    if (this.vary) this.target = 20 + 10 * Math.sin((2 * Math.PI * nowS) / SWING_PERIOD_S + this.number);
  }
}

module.exports = { Pump };
