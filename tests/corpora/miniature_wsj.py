"""A miniature WSJ in each layout that real copies have. Its audio is tones, one for each word."""

import gzip
import re
import zlib

import ncompress
import numpy as np

RATE = 16_000
LAYOUTS = ("discs", "download", "volumes", "underscores", "wrappers", "merged", "upper", "linked")
# What a .dot file says, and what preparation must make of it.
SENTENCES = [
    (r"Prices fell two \.POINT five \%PERCENT", "PRICES FELL TWO POINT FIVE PERCENT"),
    (r"[lip_smack] Mr\. Vale didn\'t sell", "<NOISE> MR. VALE DIDN'T SELL"),
    ("Output rose [door_slam>] today", "OUTPUT ROSE TODAY"),
    ("<the> the mar(ket)- market rose ~", "THE THE MAR(KET)- MARKET ROSE"),
]
LM_SENTENCES = ["Prices rose today", "The market fell", "Vale didn't sell five shares"]
SI84 = "11-13.1", "wsj0/doc/indices/train/tr_s_wv1.ndx"
SI200 = "13-34.1", "wsj1/doc/indices/si_tr_s.ndx"
# The split, its index, and the disc and folder of one speaker.
SESSIONS = [
    ("train_si84", SI84, "11-1.1", "wsj0/si_tr_s/011"),
    ("excluded", SI84, "11-2.1", "wsj0/si_tr_s/401"),
    ("train_si284", SI200, "13-1.1", "wsj1/si_tr_s/460"),
    ("test_dev93", ("13-34.1", "wsj1/doc/indices/h1_p0.ndx"), "13-16.1", "wsj1/si_dt_20/4k0"),
    ("test_dev93_5k", ("13-34.1", "wsj1/doc/indices/h2_p0.ndx"), "13-16.1", "wsj1/si_dt_05/4k1"),
    *(
        (
            split,
            ("11-13.1", f"wsj0/doc/indices/test/nvp/{name}.ndx"),
            "11-14.1",
            f"wsj0/{name}/{who}",
        )
        for split, name, who in [
            ("test_eval92", "si_et_20", "440"),
            ("test_eval92_5k", "si_et_05", "441"),
        ]
    ),
    *(
        (split, ("13-32.1", f"wsj1/doc/indices/wsj1/eval/{name}_p0.ndx"), "13-33.1", folder)
        for split, name, folder in [
            ("test_eval93", "h1", "wsj1/si_et_h1/wsj64k/4oa"),
            ("test_eval93_5k", "h2", "wsj1/si_et_h2/wsj5k/4ob"),
        ]
    ),
]


def write_wsj(root, layout="discs", per_speaker=4):
    """Write the corpus into `root`; return each split's normalised texts by id."""
    files, texts = {}, {}
    for split, index, disc, folder in SESSIONS:
        speaker = folder[-3:]
        names = [f"{speaker}c02{number:02x}" for number in range(1, per_speaker + 1)]
        said = {name: SENTENCES[i % len(SENTENCES)] for i, name in enumerate(names)}
        texts[split] = {name: text for name, (_, text) in said.items()}
        for name, text in texts[split].items():
            files[disc, f"{folder}/{name}.wv1"] = sphere(speak(text), shorten=speaker != "460")
            files[disc, f"{folder}/{name}.wv2"] = b"the second microphone"
        # WSJ1 keeps its transcripts on another disc than its audio.
        dots = ("13-34.1", f"wsj1/trans/{folder}") if "wsj1" in folder else (disc, folder)
        lines = "".join(f"{dot} ({name})\n" for name, (dot, _) in said.items())
        files[dots[0], f"{dots[1]}/{speaker}c0200.dot"] = lines.encode()
        files[disc, f"{folder}/{speaker}c0200.ptx"] = f"The prompt ({names[0]})\n".encode()
        entries = "".join(_index_line(split, disc, f"{folder}/{name}") for name in names)
        files[index] = files.get(index, b";; an index\n;;\n") + entries.encode()
    for year, sentence in zip((87, 88, 89), LM_SENTENCES, strict=True):
        text = f"<p.wsj{year}.1>\n<s.wsj{year}.1.1>\n{sentence}\n</s>\n</p>\n".encode()
        packed = gzip.compress(text, mtime=0) if year == 89 else ncompress.compress(text)
        files["13-32.1", f"wsj1/doc/lng_modl/lm_train/np_data/{year}/w7_001.z"] = packed
    files["13-32.1", "wsj1/doc/lng_modl/lm_train/vp_data/87/w7_001.z"] = b"not to be read"
    _lay_out(root, layout, files)
    texts["train_si284"] |= texts["train_si84"]
    del texts["excluded"]
    return texts


def _index_line(split, disc, path):
    label = "13_32_1" if "eval93" in split else re.sub(r"\D", "_", disc)
    space = " " if "dev93" in split else ""
    return f"{label}:{space}{path}{'' if 'eval92' in split else '.wv1'}\n"


def _lay_out(root, layout, files):
    store = root.with_name(f"{root.name}-store") if layout == "linked" else root
    for (disc, path), content in files.items():
        wsj0 = path.startswith("wsj0")
        release = "LDC93S6B" if wsj0 else "LDC94S13B"
        wrapper = "csr_1_senn" if wsj0 else "csr_senn"
        place = {
            "discs": f"{release}/{disc}/{path}",
            "download": f"{wrapper}/{disc}/{path}",
            "volumes": f"{wrapper}_d{int(disc[3:-2]) // 12 + 1}/{disc}/{path}",
            "underscores": f"{release}/{disc.replace('-', '_')}/{path}",
            "wrappers": f"{path[:4]}/{release}/{wrapper}/{disc}/{path}",
            "merged": path,
            "upper": f"{disc}/{path.upper()}",
            "linked": f"{release}/{disc}/{path.upper() if disc == '13-16.1' else path}",
        }[layout]
        (store / place).parent.mkdir(parents=True, exist_ok=True)
        (store / place).write_bytes(content)
    if layout == "linked":
        root.mkdir(parents=True, exist_ok=True)
        for release in store.iterdir():
            (root / release.name).symlink_to(release)


def speak(text):
    """16-bit samples: a quarter of a second for each word, at a pitch of its own."""
    time = np.arange(RATE // 4) / RATE
    pitches = [200 + zlib.crc32(word.encode()) % 3000 for word in text.split()]
    return np.concatenate([8000 * np.sin(2 * np.pi * hz * time) for hz in pitches]).astype("<i2")


def sphere(samples, shorten=False):
    """The bytes of a SPHERE file of 16-bit mono samples."""
    coding = "pcm,embedded-shorten-v2.00" if shorten else "pcm"
    header = (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i {len(samples)}\n"
        f"sample_rate -i {RATE}\nsample_n_bytes -i 2\nsample_byte_format -s2 01\n"
        f"sample_coding -s{len(coding)} {coding}\n"
        f"sample_checksum -i {int(samples.sum()) % 65536}\nend_head\n"
    )
    return header.encode().ljust(1024) + (_shorten(samples) if shorten else samples.tobytes())


def _shorten(samples, block=250):
    """A valid shorten stream that predicts nothing. Its length must be whole blocks."""

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + (f"{value:032b}"[-bits:] if bits else "")

    def number(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    # Little-endian 16-bit, one channel, the block size, no LPC, no running mean, nothing skipped.
    head = "".join(map(number, (5, 1, block, 0, 0, 0)))
    wide = samples.astype(np.int32).reshape(-1, block)
    folded = np.where(wide < 0, ~wide << 1 | 1, wide << 1) | 1 << 16
    codes = (folded[..., None] >> np.arange(16, -1, -1) & 1).reshape(len(wide), -1)
    start, body, end = ([*map(int, bits)] for bits in (head, rice(0, 2) + rice(15, 3), rice(4, 2)))
    blocks = np.hstack([np.tile(body, (len(wide), 1)), codes]).ravel()
    packed = np.packbits(np.concatenate([start, blocks, end]).astype(np.uint8)).tobytes()
    return b"ajkg\x02" + packed + bytes(-len(packed) % 4)
