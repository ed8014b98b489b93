from xml.etree import ElementTree

from asr.scoring.plots import plot_sweep, plot_training, read_curves, render
from tests.scoring.examples import result


def test_a_sweep_is_drawn_in_order_with_full_context_last():
    points = [result("A", wer, ms, sweep="chunk") for wer, ms in [(1, None), (2, 640), (3, 320)]]
    (axes,) = plot_sweep("chunk", points, ["A"]).axes
    assert axes.lines[0].get_xydata().tolist() == [[320, 3], [640, 2], [960, 1]]
    labels = {label.get_position()[0]: label.get_text() for label in axes.get_xticklabels()}
    assert labels == {320: "320", 640: "640", 960: "full"}


def test_names_are_drawn_as_they_are_spelled():
    name = r"_a $\oops$ <b> 日"
    points = [
        result(name, 1, 640, sweep="overlap", test_set=name),
        result("bell\a", 1, 320, sweep="overlap"),
    ]
    figure = plot_sweep("overlap", points, [name, "bell\a"])
    assert list(ElementTree.fromstring(render(figure, "svg")).itertext()).count(name) == 2
    assert render(figure, "pdf").startswith(b"%PDF")


def test_a_sparse_log_gives_a_panel_per_logged_quantity(tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_text("step,train_loss,train_ctc,dev_wer_offline,x\n1,5,,,a\n2,nan\n2,,,0,\n3,4,,,\n")
    figure = plot_training({"A": read_curves(path)}, ["A"])
    assert {ax.get_title(): sorted(ax.lines[0].get_xydata().tolist()) for ax in figure.axes} == {
        "Training loss": [[1, 5], [3, 4]],
        "Dev WER (%), offline": [[2, 0]],
    }
