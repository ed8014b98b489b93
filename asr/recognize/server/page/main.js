const $ = (id) => document.getElementById(id);
let stopRecording = null;

function say(message, isError = false) {
  $("status").textContent = message;
  $("status").classList.toggle("error", isError);
}

function addFinal({ start, text }) {
  const line = document.createElement("p");
  line.dataset.time = `${Math.floor(start / 60)}:${String(Math.floor(start % 60)).padStart(2, "0")}`;
  line.textContent = text;
  $("finals").append(line);
  $("partial").textContent = "";
}

function setStop(stop) {
  stopRecording = stop;
  $("record").textContent = stop ? "Stop" : "Start the microphone";
  $("record").classList.toggle("live", Boolean(stop));
  $("record").disabled = !stop;
}

// Runs one job at a time, and shows how it ended.
async function run(job) {
  $("record").disabled = $("choose").disabled = true;
  try {
    await job();
    say($("finals").children.length ? "Done." : "No speech was recognised.");
  } catch (error) {
    say(error.message, true);
  }
  setStop(null);
  $("record").disabled = $("choose").disabled = false;
}

function clear() {
  $("finals").replaceChildren();
  $("partial").textContent = "";
}

async function record() {
  if (!navigator.mediaDevices) throw new Error("The microphone needs HTTPS or localhost.");
  // The model was trained on unprocessed sound.
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const microphone = await navigator.mediaDevices.getUserMedia({ audio });
  const context = new AudioContext();
  try {
    await context.audioWorklet.addModule("page/capture.js");
    await converse(context, context.createMediaStreamSource(microphone));
  } finally {
    microphone.getTracks().forEach((track) => track.stop());
    context.close();
  }
}

function converse(context, source) {
  const url = new URL("v1/stream", location.href.replace(/^http/, "ws"));
  url.search = new URLSearchParams({ rate: context.sampleRate, token: $("token").value });
  const socket = new WebSocket(url);
  const mono = { channelCount: 1, channelCountMode: "explicit", numberOfOutputs: 0 };
  const capture = new AudioWorkletNode(context, "capture", mono);
  capture.port.onmessage = ({ data }) => socket.send(data);
  socket.onopen = () => {
    clear();
    source.connect(capture);
    say("Listening…");
    setStop(() => {
      source.disconnect();
      capture.port.postMessage("stop");
      setStop(null);
      say("Finishing…");
    });
  };
  return new Promise((resolve, reject) => {
    const hint = $("token-field").hidden ? "" : " Is the token right?";
    socket.onclose = () => reject(new Error(`The connection to the server closed.${hint}`));
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "partial") $("partial").textContent = event.text;
      if (event.type === "final") addFinal(event);
      if (event.type === "error") reject(new Error(event.message));
      if (event.type === "done") resolve($("partial").replaceChildren());
    };
  });
}

async function upload(file) {
  say(`Transcribing ${file.name}…`);
  const body = new FormData();
  body.set("response_format", "verbose_json");
  body.set("file", file);
  const headers = { Authorization: `Bearer ${$("token").value}` };
  const response = await fetch("v1/audio/transcriptions", { method: "POST", headers, body });
  const result = await response.json();
  if (!response.ok) throw new Error(`${file.name}: ${result.error.message}`);
  clear();
  result.segments.forEach(addFinal);
}

$("record").onclick = () => (stopRecording ? stopRecording() : run(record));
$("choose").onclick = () => $("file").click();
$("file").onchange = async ({ target }) => {
  if (target.files.length) await run(() => upload(target.files[0]));
  target.value = "";
};
$("token-field").hidden = !(await (await fetch("health")).json()).needs_token;
