"""Miniature corpora in each real layout, and a loopback server to download them from.

Each writer returns the corpus's folder. The audio is seeded noise, a second or so long.
"""

import csv
import gzip
import hashlib
import io
import json
import random
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import soundfile

from asr.corpora.voxpopuli import REPOSITORY, REVISION

RATE = 16_000
WORDS = ["the", "miller", "didn't", "answer", "we", "agree", "in", "part", "yes", "go"]
LIBRISPEECH_SPLITS = {"train-clean-100": 12, "dev-clean": 3, "test-clean": 3}
VOXPOPULI_SPLITS = {"train": 12, "dev": 3, "test": 3}


def sentence(seed):
    return " ".join(random.Random(seed).choices(WORDS, k=3))


def noise(seed, seconds=None):
    rng = np.random.default_rng(random.Random(seed).getrandbits(32))
    frames = round(seconds * RATE) if seconds else rng.integers(RATE, RATE * 3 // 2)
    return rng.uniform(-0.2, 0.2, frames).astype(np.float32)


def write_audio(path, samples, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE, **options)


def write_librispeech(folder, splits=LIBRISPEECH_SPLITS):
    """`splits` maps names to utterance counts. Each chapter has 4 utterances."""
    root = folder / "LibriSpeech"
    for number, (split, count) in enumerate(splits.items(), 1):
        for index in range(count):
            speaker = f"{number}{index // 4:02d}"
            name = f"{speaker}-42-{index % 4:04d}"
            chapter = root / split / speaker / "42"
            write_audio(chapter / f"{name}.flac", noise(name))
            with (chapter / f"{speaker}-42.trans.txt").open("a") as file:
                file.write(f"{name} {sentence(name).upper()}\n")
    return root


def write_an4(folder, train=112, test=3):
    """The first 100 of the `train` utterances become the dev set."""
    root = folder / "an4"
    (root / "etc").mkdir(parents=True)
    for part, audio, count in (("train", "an4_clstk", train), ("test", "an4test_clstk", test)):
        paths, lines = [], []
        for index in range(count):
            speaker = f"m{part[1]}{index % 7}"
            name = f"an{index}-{speaker}-b"
            text = sentence(name).upper()
            paths.append(f"{audio}/{speaker}/{name}")
            lines.append(f"<s> {text} </s> ({name})" if part == "train" else f"{text} ({name})")
            write_audio(root / "wav" / f"{paths[-1]}.sph", noise(name), format="NIST")
        (root / "etc" / f"an4_{part}.fileids").write_text("\n".join(paths) + "\n")
        (root / "etc" / f"an4_{part}.transcription").write_text("\n".join(lines) + "\n")
    return root


def write_voxpopuli(folder, layout, language="en", splits=VOXPOPULI_SPLITS):
    """The same segments in the layout "raw", "segments" or "parquet"."""
    root = folder / "voxpopuli"
    records = {
        split: [_voxpopuli_record(language, split, day, index) for index in range(count)]
        for day, (split, count) in enumerate(splits.items(), 10)
    }
    writer = {"raw": _write_raw, "segments": _write_segments, "parquet": _write_parquet}[layout]
    writer(root, language, records)
    return root


def _voxpopuli_record(language, split, day, index):
    session, segment = f"201503{day}-0900-PLENARY-6", f"{language}_201503{day}-09:15:02_{index}"
    name = f"{session}-{segment}"
    return {
        "id": name,
        "id_": segment,
        "session_id": session,
        "speaker_id": "None" if index == 1 else "55501",
        "raw_text": f'"{sentence(name).capitalize()} | said',  # a quotation that never closes
        "normalized_text": f"{sentence(name)}.",
        "vad": [[2 * index + 0.25, 2 * index + 0.75], [2 * index + 1.25, 2 * index + 2.0]],
        "split": split,
    }


def _write_raw(root, language, records):
    for rows in records.values():
        name = f"{rows[0]['session_id']}_original.ogg"
        write_audio(root / "raw_audios/original/2015" / name, noise(name, 2 * len(rows)))
    rows = [row for rows in records.values() for row in rows]
    rows.append(rows[0] | {"id_": "other", "split": "invalid"})
    columns = "id_|paragraph_id|session_id|speaker_id|original_text|normed_text|decoded|"
    columns += "start_time|end_time|cer|wer|vad|split|gender"
    with gzip.open(root / f"asr_{language}.tsv.gz", "wt", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, columns.split("|"), "0", "ignore", delimiter="|")
        table.writeheader()
        for row in rows:
            texts = {"original_text": row["raw_text"], "normed_text": row["normalized_text"]}
            table.writerow(row | texts)


def _write_segments(root, language, records):
    folder = root / "transcribed_data" / language
    columns = ["id", "raw_text", "normalized_text", "speaker_id", "split"]
    for split, rows in records.items():
        lines = [[*columns, "gender", "is_gold_transcript", "accent"]]
        for row in rows:
            write_audio(folder / "2015" / f"{row['id']}.ogg", noise(row["id"], 1.25))
            lines.append([*(row[column] for column in columns), "female", "False", "None"])
        (folder / f"asr_{split}.tsv").write_text("".join("\t".join(f) + "\n" for f in lines))


def _write_parquet(root, language, records):
    import pyarrow.parquet

    (root / language).mkdir(parents=True)
    for split, rows in records.items():
        shards = [rows[: len(rows) // 2], rows[len(rows) // 2 :]] if split == "train" else [rows]
        for number, shard in enumerate(shards):
            name = f"{split.replace('dev', 'validation')}-{number:05d}-of-{len(shards):05d}.parquet"
            table = pyarrow.Table.from_pylist([_parquet_record(row) for row in shard])
            pyarrow.parquet.write_table(table, root / language / name)


def _parquet_record(row):
    wave = io.BytesIO()
    soundfile.write(wave, noise(row["id"], 1.25), RATE, format="WAV", subtype="FLOAT")
    audio = {"bytes": wave.getvalue(), "path": f"{row['id']}.wav"}
    texts = {key: row[key] for key in ("raw_text", "normalized_text", "speaker_id")}
    return {"audio_id": row["id"], "language": 0, "audio": audio, **texts}


def archive(folder, name):
    """The bytes of a .tar.gz that holds `folder` under `name`."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1) as tar:
        tar.add(folder, name)
    return data.getvalue()


def an4_site(root):
    return {"/an4_sphere.tar.gz": archive(root, "an4")}


def librispeech_site(root):
    """A mirror's files. Give the splits names of their own: the real ones have known checksums."""
    files = {f"{p.name}.tar.gz": archive(p, f"LibriSpeech/{p.name}") for p in root.iterdir()}
    sums = "".join(f"{hashlib.md5(data).hexdigest()}  {name}\n" for name, data in files.items())
    return {f"/12/{name}": data for name, data in (files | {"md5sum.txt": sums.encode()}).items()}


def voxpopuli_site(root, language="en"):
    """A mirror's files, from the parquet layout."""
    files = {f"{language}/{p.name}": p.read_bytes() for p in sorted((root / language).iterdir())}
    listing = [
        {
            "type": "file",
            "path": path,
            "size": len(data),
            "lfs": {"oid": hashlib.sha256(data).hexdigest()},
        }
        for path, data in files.items()
    ]
    site = {f"/{REPOSITORY}/resolve/{REVISION}/{path}": data for path, data in files.items()}
    return site | {f"/api/{REPOSITORY}/tree/{REVISION}/{language}": json.dumps(listing).encode()}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, wanted = self.server, self.headers["Range"]
        server.requests.append((self.path, wanted))
        if (data := server.files.get(self.path)) is None:
            return self.send_error(404)
        start = int(wanted.removeprefix("bytes=").rstrip("-")) if wanted and server.ranges else 0
        body = data[start:]
        self.send_response(200 if not start else 206 if body else 416)
        if start:
            span = f"{start}-{len(data) - 1}" if body else "*"
            self.send_header("Content-Range", f"bytes {span}/{len(data)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.cuts.pop(0)] if server.cuts else body)

    def log_message(self, *args):
        pass


@contextmanager
def serve(files, cuts=(), ranges=True):
    """Serve `files` (URL path to bytes) at `.url`, noting each path and range in `.requests`.

    The first responses are cut off after as many bytes as `cuts` lists.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.cuts, server.ranges, server.requests = files, list(cuts), ranges, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
