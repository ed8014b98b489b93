// Runs on the audio thread, and hands the page a tenth of a second of 16-bit samples at a time.
registerProcessor("capture", class extends AudioWorkletProcessor {
  samples = [];

  constructor() {
    super();
    this.port.onmessage = () => {
      this.flush();
      this.port.postMessage("end");
    };
  }

  flush() {
    this.port.postMessage(Int16Array.from(this.samples.splice(0)));
  }

  process([[channel = []]]) {
    for (const sample of channel) this.samples.push(32767 * Math.max(-1, Math.min(1, sample)));
    if (this.samples.length >= sampleRate / 10) this.flush();
    return true;
  }
});
