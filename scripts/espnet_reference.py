"""Models built, run and saved by ESPnet's own classes, for tests and measurements.

Run as a script, it trains a small full-context one on a prepared corpus and prints its greedy WER:

    python -m scripts.espnet_reference exp/an4/data OUT
"""

import argparse
import json
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from espnet2.asr.ctc import CTC
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
from espnet2.asr.espnet_model import ESPnetASRModel
from espnet2.asr.frontend.default import DefaultFrontend
from espnet2.asr.specaug.specaug import SpecAug
from espnet2.layers.global_mvn import GlobalMVN
from espnet2.text.char_tokenizer import CharTokenizer
from torch.nn.utils.rnn import pad_sequence

from asr.data.audio import read_utterance
from asr.data.manifest import read_manifest
from asr.scoring.metrics import count_errors
from asr.train.config import Optimisation
from asr.train.muon import MuonAndAdamW
from asr.train.step import arm_optimizer, learning_rate


def make_config(tokens: list[str], frontend: dict, encoder: dict, decoder: dict | None) -> dict:
    conformer = {"rel_pos_type": "latest", "macaron_style": True, "use_cnn_module": True}
    return {
        "token_list": ["<blank>", "<unk>", *tokens, "<sos/eos>"],
        "token_type": "char",
        "frontend": "default",
        "frontend_conf": frontend,
        "normalize": "global_mvn",
        "normalize_conf": {},
        "encoder": "conformer",
        "encoder_conf": conformer | encoder,
        "decoder": "transformer",
        "decoder_conf": decoder or {},
        "model_conf": {"ctc_weight": 0.3 if decoder else 1.0},
    }


def build(config: dict, waveforms: list[np.ndarray], folder: Path) -> Any:
    """The model of a config, normalised by the statistics of `waveforms`."""
    frontend = DefaultFrontend(**config["frontend_conf"])
    frames = torch.cat([frontend(*_alone(waveform))[0][0] for waveform in waveforms]).numpy()
    folder.mkdir(parents=True, exist_ok=True)
    statistics = folder / "feats_stats.npz"
    np.savez(statistics, count=len(frames), sum=frames.sum(0), sum_square=(frames**2).sum(0))
    encoder = ConformerEncoder(frontend.output_size(), **config["encoder_conf"])
    sizes = len(config["token_list"]), encoder.output_size()
    return ESPnetASRModel(
        vocab_size=sizes[0],
        token_list=config["token_list"],
        frontend=frontend,
        specaug=SpecAug(False, freq_mask_width_range=(0, 15), time_mask_width_range=(0, 15)),
        normalize=GlobalMVN(statistics, **config["normalize_conf"]),
        preencoder=None,
        encoder=encoder,
        postencoder=None,
        decoder=TransformerDecoder(*sizes, **config["decoder_conf"]),
        ctc=CTC(*sizes),
        joint_network=None,
        **config["model_conf"],
    )


def save(model: Any, config: dict, folder: Path) -> tuple[Path, Path]:
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    torch.save(model.state_dict(), folder / "valid.acc.ave.pth")
    return folder / "config.yaml", folder / "valid.acc.ave.pth"


@torch.no_grad()
def encode(model: Any, waveform: np.ndarray) -> torch.Tensor:
    """One utterance at a time, since padding would leak into ESPnet's convolutions."""
    return model.eval().encode(*_alone(waveform))[0]


def greedy_tokens(model: Any, waveform: np.ndarray) -> list[str]:
    path = model.ctc.argmax(encode(model, waveform))[0].tolist()
    return [model.token_list[token] for token, _ in groupby(path) if token]


def _alone(waveform: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(waveform)[None], torch.tensor([len(waveform)])


def _padded(rows: list[torch.Tensor], value: int) -> tuple[torch.Tensor, torch.Tensor]:
    return pad_sequence(rows, True, value), torch.tensor([len(row) for row in rows])


def train(model: Any, waveforms: list[np.ndarray], texts: list[list[int]], epochs: int) -> None:
    layers = (m for m in model.encoder.modules() if isinstance(m, torch.nn.Linear))
    hidden = [layer.weight for layer in layers]
    others = [weight for weight in model.parameters() if weight not in set(hidden)]
    groups: list[dict] = [{"params": others}, {"params": hidden, "muon": True}]
    optimizer = MuonAndAdamW(groups, fused=True)
    by_length = np.argsort([len(waveform) for waveform in waveforms])
    batches = np.array_split(by_length, len(by_length) // 8)
    schedule, rng = Optimisation(lr=0.004, warmup_steps=50), np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(batches)) for _ in range(epochs)])
    model.train()
    for step, number in enumerate(order):
        speech = _padded([torch.from_numpy(waveforms[row]) for row in batches[number]], 0)
        text = _padded([torch.tensor(texts[row]) for row in batches[number]], -1)
        model(*speech, *text)[0].backward()
        arm_optimizer(optimizer, learning_rate(step, len(order), schedule), schedule.clip_norm)
        optimizer.step()
        optimizer.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.jsonl and test.jsonl")
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()
    rows, tests = (list(read_manifest(args.data / f"{name}.jsonl")) for name in ("train", "test"))
    characters = CharTokenizer()
    spelled = [characters.text2tokens(row.text) for row in rows]
    config = make_config(
        sorted({token for tokens in spelled for token in tokens}),
        {"win_length": 400, "hop_length": 160},
        {"output_size": 64, "linear_units": 256, "num_blocks": 3, "cnn_module_kernel": 15},
        {"linear_units": 256, "num_blocks": 1},
    )
    config["model_conf"] = {"ctc_weight": 0.7, "report_cer": False, "report_wer": False}
    torch.manual_seed(0)
    waveforms = [read_utterance(row, 16_000) for row in rows]
    model = build(config, waveforms, args.out)
    train(model, waveforms, [list(map(model.token_list.index, t)) for t in spelled], args.epochs)
    save(model, config, args.out)
    heard = [characters.tokens2text(greedy_tokens(model, read_utterance(r, 16_000))) for r in tests]
    errors, words = count_errors([row.text for row in tests], heard)
    print(json.dumps({"wer": 100 * errors / words, "errors": errors, "words": words}))


if __name__ == "__main__":
    main()
