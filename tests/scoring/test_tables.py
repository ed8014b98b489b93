import pytest

from asr.errors import UserError
from asr.scoring.tables import markdown
from tests.scoring.examples import figures, result, results, table_2


def test_the_papers_derived_figures_follow_from_its_table():
    over_a, over_b = (markdown(results(table_2(), baseline)) for baseline in "AB")
    assert figures(over_b, "A")[1:7] == ["2.10", "3.60", "41.7%", "5.10", "9.40", "45.7%"]
    assert figures(over_b, "F")[1:7] == ["2.00", "2.40", "16.7%", "4.80", "6.50", "26.2%"]
    assert figures(over_b, "C")[8] == "7.9%"
    assert figures(over_b, "F")[8] == "15.5%"
    assert figures(over_a, "F")[9:] == ["32.1%", "480", "-", "-", "0.0100", "0.0100"]
    assert "Streaming: 640 ms chunks, 50% overlap, 1280 ms left context." in over_a


def test_four_test_sets_fit_a_terminal():
    dev = [result("A", 100, chunk, test_set=n) for n in ("dev-a", "dev-b") for chunk in (None, 640)]
    text = markdown(results(table_2() + dev, "B"))
    assert max(map(len, text.splitlines())) <= 120
    assert figures(text, "A").count("100.00") == 4


@pytest.mark.parametrize(("chunk_ms", "absent"), [(None, "streaming"), (640, "offline")])
def test_one_mode_alone_has_only_its_columns(chunk_ms, absent):
    text = markdown(results([result("A", 8, chunk_ms), result("B", 6, chunk_ms)], "A"))
    assert figures(text, "B")[:3] == ["none", "6.00", "25.0%"]
    assert absent not in text


def test_werr_compares_only_like_with_like():
    rows = [
        result("A", 10, 640),
        result("A", 4, 640, lm="4-gram"),
        result("B", 2, 640, lm="4-gram"),
        result("C", 5, 320),
        result("D", 5, 640, data_fingerprint="f2"),
        result("E", 5, 640, convention="wsj"),
    ]
    text = markdown(results(rows, "A"))
    assert [figures(text, system)[-5] for system in "BCDE"] == ["50.0%", "-", "-", "-"]
    assert "test (2) has the data fingerprint f2" in text
    assert "S2: 320 ms chunks" in text


def test_a_perfect_score_divides_nothing_by_zero():
    rows = [result("A", 0), result("A", 0, 640), result("B", 1), result("B", 0, 640)]
    text = markdown(results(rows, "A"))
    assert figures(text, "A")[1:4] == ["0.00", "0.00", "0.0%"]
    assert figures(text, "B")[1:6] == ["1.00", "0.00", "-", "-", "0.0%"]


def test_sweep_points_have_a_table_of_their_own():
    points = [result("A", wer, ms, sweep="chunk") for wer, ms in [(1, None), (2, 1280), (3, 320)]]
    text = markdown(results([result("A", 9), *points]))
    assert figures(text, "A") == ["none", "9.00", "0.0100", "none", "test", "3.00", "2.00", "1.00"]
    assert "320 / 1280 / full" in text
    assert "With 50% overlap, 1280 ms left context." in text


def test_two_results_for_one_cell_are_refused():
    with pytest.raises(UserError, match="A has two offline results on test"):
        markdown(results([result("A", 1), result("A", 2)]))
