"""From ESPnet's token list to a SentencePiece model whose ids are our output classes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from asr.data.tokenizer import BLANK, END, UNKNOWN, Tokenizer
from asr.errors import UserError

proto: Any = sentencepiece_model_pb2  # its classes are made at run time
_Piece = proto.ModelProto.SentencePiece
_SPECIAL = ["<blank>", "<unk>", "<sos/eos>"]


def translate_tokens(
    config: Mapping[str, Any], source: Path, bpe_model: Path | None
) -> tuple[Tokenizer, list[int]]:
    """Return the tokenizer, and ESPnet's id for each of ours.

    The order is the token list's, except that <sos/eos> moves from the end to id 2.
    """
    listed = config.get("token_list")
    if not isinstance(listed, list) or [*listed[:2], *listed[-1:]] != _SPECIAL:
        raise UserError(
            f"{source}: token_list must list <blank>, <unk>, the tokens and <sos/eos>; "
            "give the config.yaml that training wrote into its experiment folder"
        )
    # ESPnet strips an unusual space, such as a no-break one, to an empty token.
    tokens = [str(token) or f"<empty{number}>" for number, token in enumerate(listed[2:-1])]
    if config.get("token_type", "bpe") == "char":
        model, tokens = _characters(), [token.replace("<space>", "▁") for token in tokens]
        known = {token: _Piece(piece=token) for token in tokens if len(token) == 1}
    else:
        model = _read_pieces(bpe_model or _find(config.get("bpemodel"), source))
        known = {p.piece: _Piece(piece=p.piece, score=p.score, type=p.type) for p in model.pieces}
        if strangers := [t for t in tokens if t not in known and t[0] + t[-1] not in ("<>", "[]")]:
            raise UserError(
                f"{source}: the SentencePiece model lacks tokens such as {strangers[0]!r}; "
                "give the one that was used in training with --bpe-model"
            )
    del model.pieces[:]
    model.pieces.add(piece="<blank>", type=_Piece.CONTROL)
    model.pieces.add(piece="<unk>", type=_Piece.UNKNOWN)
    model.pieces.add(piece="</s>", type=_Piece.CONTROL)
    model.pieces.extend(known.get(t) or _Piece(piece=t, type=_Piece.USER_DEFINED) for t in tokens)
    spec = model.trainer_spec
    spec.pad_id, spec.unk_id, spec.eos_id, spec.bos_id = BLANK, UNKNOWN, END, -1
    spec.pad_piece, spec.unk_piece, spec.eos_piece = "<blank>", "<unk>", "</s>"
    if spec.byte_fallback or spec.treat_whitespace_as_suffix:
        raise UserError(f"{source}: byte fallback and suffix spaces cannot be reproduced exactly")
    order = [BLANK, UNKNOWN, len(listed) - 1, *range(2, len(listed) - 1)]
    return Tokenizer(model.SerializeToString()), order


def _characters() -> Any:
    """ESPnet's character model puts a space between words only, not before the first."""
    model = proto.ModelProto()
    model.trainer_spec.model_type = proto.TrainerSpec.CHAR
    model.normalizer_spec.name, model.normalizer_spec.add_dummy_prefix = "identity", False
    return model


def _find(named: object, config: Path) -> Path:
    """The path is relative to the recipe or the unpacked archive, some way above the config.

    Links are not followed: in Hugging Face's cache they lead out of the model's tree.
    """
    for folder in config.absolute().parents:
        for candidate in (folder / str(named), folder / Path(str(named)).name):
            if candidate.is_file():
                return candidate
    raise UserError(f"{config}: its SentencePiece model {named} is not found; use --bpe-model")


def _read_pieces(path: Path) -> Any:
    try:
        return proto.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise UserError(f"{path}: not a SentencePiece model; give the recipe's bpe.model") from None
