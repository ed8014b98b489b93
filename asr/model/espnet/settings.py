"""From ESPnet's config.yaml to our settings. What we cannot reproduce is refused by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asr.errors import UserError
from asr.model.config import ModelConfig
from asr.settings import convert

# For each option: ESPnet's default, and the values that we reproduce. Sections are "" and *_conf.
_REQUIRED: dict[str, dict[str, tuple[Any, tuple[Any, ...]]]] = {
    "": {
        "model": ("espnet", ("espnet",)),
        "input_size": (None, (None,)),
        "frontend": ("default", ("default",)),
        "normalize": ("utterance_mvn", ("global_mvn", None)),
        "speech_volume_normalize": (None, (None,)),
        "preencoder": (None, (None,)),
        "encoder": ("rnn", ("conformer",)),
        "postencoder": (None, (None,)),
        "decoder": (None, ("transformer", None)),
        "token_type": ("bpe", ("bpe", "char")),
    },
    "frontend_conf": {
        "window": ("hann", ("hann",)),
        "center": (True, (True,)),
        "normalized": (False, (False,)),
        "onesided": (True, (True,)),
        "htk": (False, (False,)),
        "apply_stft": (True, (True,)),
    },
    "encoder_conf": {
        "input_layer": ("conv2d", ("conv2d", "conv2d8")),
        "rel_pos_type": ("legacy", ("latest",)),
        "pos_enc_layer_type": ("rel_pos", ("rel_pos",)),
        "selfattention_layer_type": ("rel_selfattn", ("rel_selfattn",)),
        "macaron_style": (False, (True,)),
        "use_cnn_module": (True, (True,)),
        "activation_type": ("swish", ("swish",)),
        "positionwise_layer_type": ("linear", ("linear",)),
        "normalize_before": (True, (True,)),
        "concat_after": (False, (False,)),
        "zero_triu": (False, (False,)),
        "qk_norm": (False, (False,)),
        "interctc_use_conditioning": (False, (False,)),
        "ctc_trim": (False, (False,)),
    },
    "decoder_conf": {
        "input_layer": ("embed", ("embed",)),
        "use_output_layer": (True, (True,)),
        "normalize_before": (True, (True,)),
        "concat_after": (False, (False,)),
        "qk_norm": (False, (False,)),
    },
}


def translate_settings(config: Mapping[str, Any], has_decoder: bool, source: Path) -> ModelConfig:
    for section, options in _REQUIRED.items():
        given = (config.get(section) or {}) if section else config
        for name, (default, supported) in options.items():
            unused = "decoder" in (name, section.removesuffix("_conf")) and not has_decoder
            if (value := given.get(name, default)) not in supported and not unused:
                raise UserError(
                    f"{source}: {f'{section}.{name}'.lstrip('.')} is {value}, which cannot be "
                    f"reproduced exactly; only {' or '.join(map(str, supported))} can"
                )
    encoder, decoder = config.get("encoder_conf") or {}, config.get("decoder_conf") or {}
    width = encoder.get("output_size", 256)
    values = {
        "convolution": "regular",
        "convolution_norm": "fixed",
        "positions": "relative",
        "layers": encoder.get("num_blocks", 6),
        "width": width,
        "heads": encoder.get("attention_heads", 4),
        "feed_forward": encoder.get("linear_units", 2048),
        "kernel": encoder.get("cnn_module_kernel", 31),
        "subsampling": 8 if encoder.get("input_layer") == "conv2d8" else 4,
        "subsampling_kind": "wide",
        "subsampling_channels": width,
        "decoder_layers": decoder.get("num_blocks", 6) if has_decoder else 0,
        "decoder_heads": decoder.get("attention_heads", 4) if has_decoder else None,
        "decoder_feed_forward": decoder.get("linear_units", 2048) if has_decoder else None,
        "dropout": encoder.get("dropout_rate", 0.1),
        "norm_epsilon": 1e-12,
        "features": _features(config.get("frontend_conf") or {}),
    }
    return convert(values, ModelConfig, source)


def _features(frontend: Mapping[str, Any]) -> dict[str, Any]:
    text = str(frontend.get("fs", 16_000)).lower()  # ESPnet also writes "16k"
    rate = round(float(text.removesuffix("k")) * (1000 if text.endswith("k") else 1))
    fft_size = frontend.get("n_fft", 512)
    return {
        "kind": "espnet",
        "sample_rate": rate,
        "window_ms": 1000 * (frontend.get("win_length") or fft_size) / rate,
        "hop_ms": 1000 * frontend.get("hop_length", 128) / rate,
        "fft_size": fft_size,
        "mel_bins": frontend.get("n_mels", 80),
        "low_hz": frontend.get("fmin") or 0,
        "high_hz": frontend.get("fmax"),
    }
