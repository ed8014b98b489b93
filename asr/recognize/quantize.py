"""Int8 matrix products in an ONNX graph, with standard operators and no calibration data."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript import rewriter

# x86 without VNNI adds two uint8 x int8 products in an int16, and 2 * 255 * 64 just fits.
WEIGHT_LIMIT = 64
ACTIVATION_LIMIT, ACTIVATION_ZERO = 127, 128


def quantize(model: ir.Model) -> None:
    """Rewrite the linear layers in place. The mel filters have no bias, so they stay float."""
    rule = rewriter.pattern.RewriteRule(_linear, _int8_linear, _has_constant_weight)
    rewriter.rewrite(model, [rule])


def _linear(op: Any, x: ir.Value, weight: ir.Value, bias: ir.Value) -> ir.Value:
    return op.Add(op.MatMul(x, weight), bias)


def _has_constant_weight(context: object, weight: ir.Value, **others: ir.Value) -> bool:
    return weight.is_initializer()


def _int8_linear(op: Any, x: ir.Value, weight: ir.Value, bias: ir.Value) -> ir.Value:
    """Each output channel has a scale. So has each frame, or streams would affect each other."""

    def constant(value: object, dtype: type) -> ir.Value:
        return op.Constant(value=ir.tensor(np.asarray(value, dtype)))

    assert weight.const_value is not None
    matrix, tiny = weight.const_value.numpy(), 1e-20
    weight_scale = np.abs(matrix).max(axis=0).clip(min=tiny) / WEIGHT_LIMIT
    integer_weight = constant((matrix / weight_scale).round(), np.int8)

    peak = op.Max(op.ReduceMax(op.Abs(x), constant([-1], np.int64)), constant(tiny, np.float32))
    zero = constant(ACTIVATION_ZERO, np.uint8)
    integer_x = op.QuantizeLinear(op.Div(x, peak), constant(1 / ACTIVATION_LIMIT, np.float32), zero)
    product = op.Cast(op.MatMulInteger(integer_x, integer_weight, zero), to=ir.DataType.FLOAT)
    scale = constant(weight_scale / ACTIVATION_LIMIT, np.float32)
    return op.Add(op.Mul(op.Mul(product, scale), peak), bias)
