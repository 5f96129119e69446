"""Which line of two logs is shown as their first difference."""

from ci_gen.explain.logs import excerpt, first_log_difference

LINE = "[2026-01-02 03:04:0{0}] iteration 1 | elapsed time (ms): 35{0}.4 | " + "size: 4 | " * 20 + "loss: {1}"


def test_a_loss_with_an_exponent_is_found_at_the_end_of_a_long_line_after_a_reworded_one(tmp_path):
    texts = [
        f"Initializing\n{LINE.format(1, '6.942856E+00')}",
        f"Starting\n{LINE.format(2, '6.942819E+00')}",
        f"Starting\n{LINE.format(3, '6.942819E+00')}",
    ]
    paths = [tmp_path / name for name in ("good", "bad", "control")]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    difference = first_log_difference(*paths)
    assert excerpt(difference.good, difference.bad, 100).endswith("loss: 6.942856E+00")
    assert excerpt(difference.bad, difference.good, 100).endswith("loss: 6.942819E+00")
