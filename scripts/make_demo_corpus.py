"""Render the demo's synthetic speech with espeak-ng, into one Opus file per voice and an index.

Only needed to change the corpus: its output is part of the package. Made with espeak-ng 1.51.
"""

import argparse
import io
import random
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
import soundfile
import soxr

from asr.corpora.demo import DATA, RATE
from asr.data.manifest import Utterance, write_manifest

BITS_PER_SECOND = 10_000
# Variants of the American English voice, and how many sentences each says. The formants and pitch
# of the held-out voices lie within the range of the training voices.
VOICES = {
    "train": ("m2 m3 m5 m6 m7 m8 f1 f2 f3 Andy Annie linda steph quincy michel Michael", 26),
    "dev": ("m1 f5 Gene steph2", 9),
    "test": ("m4 f4 Denis belinda", 9),
}
GRAMMAR = {
    "sentence": ["{command}", "please {command}", "{command} please", "{command} {when}"],
    "command": [
        "switch {state} the {room} {device}",
        "switch the {device} {state} in the {room}",
        "{move} the {opening} in the {room}",
        "{move} the {room} {opening}",
        "set the {room} heating to {number} degrees",
        "set the timer for {number} minutes",
        "play music in the {room} for {number} minutes",
    ],
    "when": ["tomorrow", "in {number} minutes", "tomorrow morning"],
    "state": ["on", "off"],
    "device": ["lights", "radio", "heating"],
    "move": ["open", "close"],
    "opening": ["window", "curtains"],
    "room": ["kitchen", "bedroom", "garage", "hallway"],
    "number": ["{digit}", "twenty {digit}", "twelve", "twenty"],
    "digit": ["three", "five", "six", "seven"],
}


def expand(symbol: str, rng: random.Random) -> str:
    return re.sub(r"{(\w+)}", lambda match: expand(match[1], rng), rng.choice(GRAMMAR[symbol]))


def distinct_sentences(count: int, rng: random.Random) -> list[str]:
    """Shuffled, since the likeliest sentences are drawn first and would all go to one split."""
    sentences: dict[str, None] = {}
    while len(sentences) < count:
        sentence = expand("sentence", rng)
        if 5 <= len(sentence.split()) <= 9:
            sentences[sentence] = None
    return rng.sample(list(sentences), count)


def speak(text: str, voice: str, rng: random.Random) -> np.ndarray:
    """Return samples [n] at a random speed, pitch and level, between short silences."""
    options = ["-v", f"en-us+{voice}", "-s", rng.randint(140, 180), "-p", rng.randint(35, 65)]
    command = ["espeak-ng", "--stdout", "-z", "-a", "60", *map(str, options), text]
    wave = subprocess.run(command, check=True, capture_output=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wave), dtype="float32")
    samples = soxr.resample(samples, rate, RATE)
    samples *= rng.uniform(0.3, 0.8) / np.abs(samples).max()
    samples = np.pad(samples, [round(rng.uniform(0.08, 0.2) * RATE) for _ in range(2)])
    return samples[: len(samples) - len(samples) % (RATE // 100)]


def write_opus(path: Path, samples: np.ndarray) -> None:
    with av.open(path, "w", format="ogg", options={"fflags": "+bitexact"}) as container:
        options = {"b": str(BITS_PER_SECOND), "frame_duration": "60", "cutoff": "8000"}
        stream = container.add_stream("libopus", RATE, options, layout="mono")
        assert isinstance(stream, av.AudioStream)
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux(stream.encode(frame) + stream.encode(None))


def record(voice: str, texts: list[str], out: Path, rng: random.Random) -> Iterator[Utterance]:
    speaker = voice.lower()
    clips = [speak(text, voice, rng) for text in texts]
    write_opus(out / f"{speaker}.opus", np.concatenate(clips))
    start = 0
    for number, (text, clip) in enumerate(zip(texts, clips, strict=True)):
        yield Utterance(
            id=f"{speaker}-{number:02d}",
            audio_filepath=f"{speaker}.opus",
            duration=len(clip) / RATE,
            text=text,
            offset=start / RATE,
            speaker=speaker,
        )
        start += len(clip)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=DATA)
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    total = sum(len(voices.split()) * count for voices, count in VOICES.values())
    sentences = distinct_sentences(total, rng)
    for split, (voices, count) in VOICES.items():
        rows: list[Utterance] = []
        for voice in voices.split():
            rows += record(voice, [sentences.pop() for _ in range(count)], out, rng)
        write_manifest(out / f"{split}.jsonl", rows)
        print(f"{split}: {len(rows)} sentences, {sum(row.duration for row in rows):.0f} s")


if __name__ == "__main__":
    main()
